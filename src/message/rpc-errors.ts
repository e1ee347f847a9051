import type { StandardSchemaV1 } from '@standard-schema/spec';
import { RabbitError, RpcError } from '../util/errors.js';
import { isPlainObject } from './header-table.js';
import { quote } from './message.js';
import { isSchema } from './schema-validation.js';

/** The schema of each error's `details`, by the error's code. `null` declares an error without details. */
export type RpcErrorSchemas = Readonly<Record<string, StandardSchemaV1 | null>>;

type Code<Errors> = keyof Errors & string;

type SentDetails<Schema> = Schema extends StandardSchemaV1 ? StandardSchemaV1.InferInput<Schema> : undefined;

type ReceivedDetails<Schema> = Schema extends StandardSchemaV1
  ? StandardSchemaV1.InferOutput<Schema>
  : undefined;

type ErrorArguments<Details> = undefined extends Details
  ? [details?: Details, message?: string]
  : [details: Details, message?: string];

/** An error that a contract declares, as its caller gets it. For several codes, it is a union that `code` narrows. */
export type DeclaredRpcError<Errors, Codes extends Code<Errors> = Code<Errors>> = {
  [Each in Codes]: RpcError & { readonly code: Each; readonly details: ReceivedDetails<Errors[Each]> };
}[Codes];

/** What `defineRpc` adds to a contract that has `errors`. */
export interface RpcErrorMethods<Errors extends RpcErrorSchemas> {
  readonly errors: Errors;
  /** Creates the error for a handler to throw. `message` defaults to the code. */
  error<Declared extends Code<Errors>>(
    this: void,
    code: Declared,
    ...rest: ErrorArguments<SentDetails<Errors[Declared]>>
  ): RpcError;
  /** Whether a request by this contract failed with this error, or without a `code`, with any declared error. */
  isError<Declared extends Code<Errors> = Code<Errors>>(
    this: void,
    error: unknown,
    code?: Declared,
  ): error is DeclaredRpcError<Errors, Declared>;
}

/** The module sends these codes itself, with details that no contract describes. */
const RESERVED_CODES = ['BAD_REQUEST', 'FORBIDDEN', 'INTERNAL', 'INVALID_REPLY'];

export function problemWithErrors(errors: unknown): string | undefined {
  if (!isPlainObject(errors) || isSchema(errors))
    return 'errors must be an object such as { SOLD_OUT: schema }';
  const codes = Object.keys(errors);
  const reserved = codes.find((code) => RESERVED_CODES.includes(code));
  if (reserved) return `the error code ${reserved} is one that the module sends itself. Choose another`;
  const wrong = codes.find((code) => errors[code] !== null && !isSchema(errors[code]));
  return wrong && `the error ${quote(wrong)} needs a Standard Schema for its details, or null if it has none`;
}

export function errorMethodsFor(schemas: RpcErrorSchemas): RpcErrorMethods<RpcErrorSchemas> {
  const errors = Object.freeze({ ...schemas });
  const declared = (code: string): string => {
    if (Object.hasOwn(errors, code)) return code;
    const known = Object.keys(errors).map(quote).join(', ');
    throw new RabbitError('INVALID_CONFIG', `The contract has no error ${quote(code)}. It has: ${known}.`);
  };
  const error = (code: string, details?: unknown, message: string = code): RpcError =>
    new RpcError(declared(code), message, details);
  const isError = (thrown: unknown, code?: string): boolean => {
    const codes = code === undefined ? Object.keys(errors) : [declared(code)];
    return thrown instanceof RpcError && codes.includes(thrown.code);
  };
  return { errors, error, isError } as RpcErrorMethods<RpcErrorSchemas>;
}
