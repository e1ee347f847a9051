import type { StandardSchemaV1 } from '@standard-schema/spec';

const MAX_ISSUES = 10;

/** The `vendor` of the schemas that `classValidator` returns. */
export const CLASS_VALIDATOR_VENDOR = 'nestjs-warren/class-validator';

/** Why a payload failed schema validation. `paths` is safe to log; `details` may quote the payload. */
export interface ValidationFailure {
  readonly paths: string;
  readonly details: readonly string[];
}

export function isSchema(value: unknown): value is StandardSchemaV1 {
  return typeof (value as Partial<StandardSchemaV1> | null)?.['~standard']?.validate === 'function';
}

/**
 * Returns the schema's output, or throws the error from `createError`. The result is a promise only for an async
 * schema, so that calls that are validated by a synchronous schema stay in order.
 */
export function validate(
  schema: StandardSchemaV1,
  payload: unknown,
  createError: (failure: ValidationFailure) => Error,
): unknown {
  const read = (result: StandardSchemaV1.Result<unknown>): unknown => {
    if (!result.issues) return result.value;
    const issues = result.issues.slice(0, MAX_ISSUES);
    throw createError({
      paths: [...new Set(issues.map(pathOf))].join(', '),
      details: issues.map((issue) => `${pathOf(issue)}: ${issue.message}`),
    });
  };
  const result = schema['~standard'].validate(payload);
  return result instanceof Promise ? result.then(read) : read(result);
}

function pathOf({ path = [] }: StandardSchemaV1.Issue): string {
  return path.map((step) => String(typeof step === 'object' ? step.key : step)).join('.') || 'its root';
}
