import type { StandardSchemaV1 } from '@standard-schema/spec';
import { type Contract, errorSchemasOf } from '../message/contract.js';
import { quote } from '../message/message.js';
import { validate, type ValidationFailure } from '../message/schema-validation.js';
import { RpcError } from '../util/errors.js';
import { parseErrorReply } from './reply-format.js';

/** The schema of the error's details, if the contract declares one for its code. */
export function detailsSchemaOf(
  contract: Contract | undefined,
  error: unknown,
): StandardSchemaV1 | undefined {
  const errors = errorSchemasOf(contract);
  if (!errors || !(error instanceof RpcError) || !Object.hasOwn(errors, error.code)) return undefined;
  return errors[error.code] ?? undefined;
}

/** Validates a decoded error reply before it is sent. Like `validate`, it may throw or return a promise. */
export function checkErrorReply(contract: Contract | undefined, payload: unknown): unknown {
  const error = parseErrorReply(payload);
  const schema = detailsSchemaOf(contract, error);
  const mismatch = ({ paths }: ValidationFailure): Error =>
    new TypeError(`The details of ${quote(error.code)} do not match the contract at ${paths}`);
  return schema && validate(schema, error.details, mismatch);
}
