import type { StandardSchemaV1 } from '@standard-schema/spec';
import type { ClassConstructor, ClassTransformOptions } from 'class-transformer';
import type { ValidationError, ValidatorOptions } from 'class-validator';
import { isPlainObject } from '../message/header-table.js';
import { CLASS_VALIDATOR_VENDOR } from '../message/schema-validation.js';
import { errorMessage, RabbitError } from '../util/errors.js';
import { requireTransformer, requireValidator } from './optional-peers.cjs';

/** class-validator's options, such as `whitelist` and `groups`. The defaults are those of Nest's `ValidationPipe`. */
export interface ClassValidatorOptions extends ValidatorOptions {
  /** class-transformer's options, such as `enableImplicitConversion`. */
  readonly transformOptions?: ClassTransformOptions;
}

/** A DTO without its methods, so that a sender can pass either an instance or an object literal. */
export type DtoData<Dto> = Dto extends Date | Uint8Array
  ? Dto
  : Dto extends readonly (infer Item)[]
    ? readonly DtoData<Item>[]
    : Dto extends object
      ? { [Key in keyof Dto as Dto[Key] extends Function ? never : Key]: DtoData<Dto[Key]> }
      : Dto;

/**
 * Turns a class with class-validator's decorators into a Standard Schema, for a contract or a handler's `schema`. Its
 * output is an instance of the class.
 *
 * @throws `INVALID_CONFIG` if class-validator or class-transformer is not installed, or nothing would be checked.
 */
export function classValidator<Dto extends object>(
  dto: ClassConstructor<Dto>,
  options: ClassValidatorOptions = {},
): StandardSchemaV1<DtoData<Dto>, Dto> {
  const validator = loadPeer('class-validator', requireValidator);
  const transformer = loadPeer('class-transformer', requireTransformer);
  if (typeof dto !== 'function')
    throw invalidConfig('needs a class. If it got undefined, look for a circular import');
  const storage = validator.getMetadataStorage();
  if (storage.getTargetValidationMetadatas(dto, '', true, false).length === 0)
    throw invalidConfig(`would check nothing, because ${dto.name} has no decorators such as @IsString()`);
  const { always = false, strictGroups = false, groups } = options;
  if (storage.getTargetValidationMetadatas(dto, '', always, strictGroups, groups).length === 0)
    throw invalidConfig(`would check nothing, because no decorator of ${dto.name} matches the option groups`);
  const { transformOptions, ...given } = options;
  const validatorOptions = { forbidUnknownValues: false, ...given };

  async function validate(payload: unknown): Promise<StandardSchemaV1.Result<Dto>> {
    // class-validator would accept an array, and would take a string for the name of a schema.
    if (!isPlainObject(payload)) return { issues: [{ message: 'must be an object' }] };
    let value: Dto;
    try {
      value = transformer.plainToInstance(dto, payload, transformOptions);
    } catch (error) {
      // A `@Transform` gets the value unchecked. If it throws for this payload, it will on each retry too.
      return { issues: [{ message: `cannot be converted to ${dto.name}: ${errorMessage(error)}` }] };
    }
    const errors = await validator.validate(value, validatorOptions);
    return errors.length === 0 ? { value } : { issues: issuesOf(errors, []) };
  }

  return { '~standard': { version: 1, vendor: CLASS_VALIDATOR_VENDOR, validate } };
}

function issuesOf(errors: readonly ValidationError[], parent: readonly string[]): StandardSchemaV1.Issue[] {
  return errors.flatMap(({ property, constraints = {}, children = [] }) => {
    const path = property === undefined ? parent : [...parent, property];
    return [...Object.values(constraints).map((message) => ({ message, path })), ...issuesOf(children, path)];
  });
}

function loadPeer<Peer>(name: string, load: () => Peer): Peer {
  try {
    return load();
  } catch (cause) {
    if ((cause as NodeJS.ErrnoException).code !== 'MODULE_NOT_FOUND') throw cause;
    const fix = 'Run: npm install class-validator class-transformer';
    throw invalidConfig(`needs the package ${name}, which is not installed. ${fix}`, cause);
  }
}

function invalidConfig(problem: string, cause?: unknown): RabbitError {
  return new RabbitError('INVALID_CONFIG', `classValidator ${problem}.`, cause ? { cause } : {});
}
