import { ParseArrayPipe, ValidationPipe } from '@nestjs/common';

/**
 * A batch handler's parameter is an array, and `ValidationPipe` skips arrays because TypeScript does not record the
 * type of their items. `pipes` are the instances and classes that apply to a batch handler without a schema.
 */
export function batchValidationWarning(name: string, pipes: readonly unknown[]): string | undefined {
  const has = (type: abstract new (...args: never[]) => unknown): boolean =>
    pipes.some(
      (pipe) => pipe === type || (typeof pipe === 'function' ? pipe.prototype : pipe) instanceof type,
    );
  if (!has(ValidationPipe) || has(ParseArrayPipe)) return undefined;
  return (
    `${name} gets its messages unvalidated, because ValidationPipe skips the array that a batch handler takes. ` +
    'Add schema: classValidator(YourDto) to its @Subscribe options, from nestjs-warren/class-validator'
  );
}
