import type { StandardSchemaV1 } from '@standard-schema/spec';
import { z } from 'zod';
import { duration, integer, keys } from '../config/value-schemas.js';
import { printable } from '../message/message.js';
import { isSchema } from '../message/schema-validation.js';
import type { SqlTransaction } from '../postgres/transactions.js';
import type { Duration } from '../util/duration.js';
import { RabbitError } from '../util/errors.js';

export interface SagaOptions<State = unknown> {
  /** A Standard Schema. The state is stored as JSON, and the schema checks that JSON on each save and load. */
  readonly state: StandardSchemaV1<State, unknown>;
  /** The version of the state's shape. Raise it when stored states no longer fit the schema. Default: 1. */
  readonly version?: number;
  /** Converts the stored state of any older version to the current one. Required with a `version` above 1. */
  // oxlint-disable-next-line no-explicit-any -- the old shapes have no types any more
  readonly migrate?: (state: any, fromVersion: number) => NoInfer<State> | Promise<NoInfer<State>>;
  /** How long an ended saga is remembered, so that late messages are recognised. Default: `30d`. */
  readonly keepEnded?: Duration;
}

export type SagaSettings = SagaOptions & { readonly version: number; readonly keepEnded: number };

/**
 * Opens a transaction, awaits `step` in it and commits, or rolls back if `step` rejects. `sql` is that transaction as
 * the outbox takes it. `tx` becomes `saga.tx`, and is `sql` by default.
 */
export type SagaTransaction = (
  step: (sql: SqlTransaction, tx?: unknown) => Promise<void>,
) => PromiseLike<unknown>;

export interface SagaModuleOptions {
  /** Runs each step in your ORM's transaction. By default, a step runs on a client from the outbox's pool. */
  readonly transaction?: SagaTransaction;
}

const aFunction = <T>(): z.ZodType<T> =>
  z.custom<T>((value) => typeof value === 'function', 'is not a function');

const SAGA_OPTIONS = keys({
  state: z.custom<StandardSchemaV1>(isSchema, 'is not a Standard Schema; use one such as z.object({ ... })'),
  version: integer(1, 2 ** 31 - 1).default(1),
  migrate: aFunction<SagaOptions['migrate']>().optional(),
  keepEnded: duration('100ms', '3650d').prefault('30d'),
}).refine(({ version, migrate }) => version === 1 || migrate, {
  path: ['migrate'],
  message: 'is missing; with a version above 1, add migrate(state, fromVersion) for the older states',
});

const MODULE_OPTIONS = keys({ transaction: aFunction<SagaTransaction>().optional() });

export function parseSagaOptions(className: string, options: unknown): SagaSettings {
  return check(`@RabbitSaga of ${className}`, SAGA_OPTIONS, options);
}

export function parseModuleOptions(options: SagaModuleOptions): SagaModuleOptions {
  return check('SagaModule', MODULE_OPTIONS, options);
}

function check<T>(caller: string, schema: z.ZodType<T>, input: unknown): T {
  const result = schema.safeParse(input);
  if (result.success) return result.data;
  const problems = result.error.issues.map(
    ({ path, message }) => `${path.join('.') || 'options'}: ${message}.`,
  );
  throw new RabbitError('INVALID_CONFIG', printable(`${caller}: ${problems.join(' ')}`));
}
