// This file is CommonJS in both builds, because only `require` lets the caller catch a missing package synchronously.
import type * as Transformer from 'class-transformer';
import type * as Validator from 'class-validator';

export function requireValidator(): typeof Validator {
  return require('class-validator') as typeof Validator;
}

export function requireTransformer(): typeof Transformer {
  return require('class-transformer') as typeof Transformer;
}
