import type { StandardSchemaV1 } from '@standard-schema/spec';

const MAX_ISSUES = 10;

/** Why a payload does not fit. `places` is safe to log; `details` may quote the payload. */
export interface ValidationFailure {
  readonly paths: string;
  readonly details: readonly string[];
}

export function isSchema(value: unknown): value is StandardSchemaV1 {
  return typeof (value as Partial<StandardSchemaV1> | null)?.['~standard']?.validate === 'function';
}

/**
 * The schema's output, or else it throws what `refuse` makes. The result is a promise only where the schema's
 * is, so that calls checked by an ordinary schema keep their order.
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
