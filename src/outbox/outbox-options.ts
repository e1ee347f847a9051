import type { Pool } from 'pg';
import { z } from 'zod';
import { boolean, duration, keys } from '../config/value-schemas.js';
import type { Duration } from '../util/duration.js';
import { RabbitError } from '../util/errors.js';
import { printable } from '../message/message.js';

/** Each name is used as it is written, in quotes. */
export interface OutboxTableNames {
  /** `public` by default. */
  readonly schema?: string;
  /** `warren_outbox` by default. */
  readonly outboxTable?: string;
  /** `warren_inbox` by default. */
  readonly inboxTable?: string;
}

export interface OutboxModuleOptions extends OutboxTableNames {
  /** A pool on the database that the app's own transactions use. The module never ends it. */
  readonly pool: Pool;
  /** True by default. Otherwise start-up only checks the tables, which a migration makes with `outboxSql()`. */
  readonly createTables?: boolean;
  /** True by default. Otherwise this instance writes messages, and leaves it to others to publish them. */
  readonly relay?: boolean;
  /** True by default: a commit wakes the relays, by `NOTIFY` and `LISTEN`. Otherwise they only poll. */
  readonly listen?: boolean;
  /** How often the relay looks for rows that nothing told it of, and the backlog is counted. `1s` by default. */
  readonly pollInterval?: Duration;
  /** How long the inbox remembers a message's id. `7d` by default. */
  readonly retention?: Duration;
}

export type OutboxSettings = Required<OutboxModuleOptions> & {
  readonly pollInterval: number;
  readonly retention: number;
};

/** PostgreSQL silently cuts a longer name short. */
const MAX_NAME_BYTES = 63;

const INVALID_NAME = `is not a name; write 1 to ${MAX_NAME_BYTES} bytes of text`;
const name = z
  .string(INVALID_NAME)
  .refine((text) => /^[^\0]+$/.test(text) && Buffer.byteLength(text) <= MAX_NAME_BYTES, INVALID_NAME);

const NAMES = {
  schema: name.default('public'),
  outboxTable: name.default('warren_outbox'),
  inboxTable: name.default('warren_inbox'),
};

const OPTIONS = keys({
  pool: z.custom<Pool>(isPool, 'is not a Pool of the package pg; give one, and not a Client or a URL'),
  ...NAMES,
  createTables: boolean.default(true),
  relay: boolean.default(true),
  listen: boolean.default(true),
  pollInterval: duration('10ms', '1h').default(1000),
  retention: duration('100ms', '3650d').prefault('7d'),
  connection: z.never('goes beside useFactory, and does not come from it').optional(),
});

/** Throws `INVALID_CONFIG`, naming every option that is wrong. */
export function parseOutboxOptions(options: OutboxModuleOptions): OutboxSettings {
  return check('OutboxModule', OPTIONS, options);
}

export function parseTableNames(names: OutboxTableNames): Required<OutboxTableNames> {
  return check('outboxSql', keys(NAMES), names);
}

function check<T extends Required<OutboxTableNames>>(
  caller: string,
  schema: z.ZodType<T>,
  input: unknown,
): T {
  const { data, error } = schema.safeParse(input);
  if (data && data.outboxTable !== data.inboxTable) return data;
  const problems = error?.issues.map(({ path, message }) => `${path.join('.') || 'options'}: ${message}.`);
  const text = problems?.join(' ') ?? 'outboxTable and inboxTable are the same; give each its own name.';
  throw new RabbitError('INVALID_CONFIG', printable(`${caller}: ${text}`));
}

/** By its shape, since an app may hold another copy of `pg`. */
function isPool(value: unknown): boolean {
  const pool = value as Partial<Pool> | null | undefined;
  return typeof pool?.connect === 'function' && typeof pool.options?.max === 'number';
}
