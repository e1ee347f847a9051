import type { Pool } from 'pg';
import { z } from 'zod';
import { boolean, duration, integer, keys } from '../config/value-schemas.js';
import { printable } from '../message/message.js';
import type { Duration } from '../util/duration.js';
import { RabbitError } from '../util/errors.js';

/** The schema and table names. They are quoted in SQL, so they are case-sensitive. */
export interface OutboxTableNames {
  /** The PostgreSQL schema of the tables. Default: `public`. */
  readonly schema?: string;
  /** The table of messages that wait to be published. The schedule tables are named after it. Default: `warren_outbox`. */
  readonly outboxTable?: string;
  /** The table of handled message ids. Default: `warren_inbox`. */
  readonly inboxTable?: string;
}

export interface OutboxSqlOptions extends OutboxTableNames {
  /** Which migration step to return. 1, the default, creates the outbox and the inbox. 2 adds the schedule tables. */
  readonly step?: 1 | 2;
}

export interface OutboxModuleOptions extends OutboxTableNames {
  /** A `pg` pool for the database that the app's own transactions use. The module never closes it. */
  readonly pool: Pool;
  /** Whether the module creates missing tables. If false, create them in a migration with `outboxSql()`. Default: true. */
  readonly createTables?: boolean;
  /** Whether this instance publishes outbox rows. If false, it only writes them for other instances. Default: true. */
  readonly relay?: boolean;
  /** Whether a commit wakes the relays through `NOTIFY` and `LISTEN`. If false, they only poll. Default: true. */
  readonly listen?: boolean;
  /** How often the relay polls for rows, and how often the backlog is counted. Default: `1s`. */
  readonly pollInterval?: Duration;
  /** How long the inbox remembers a message's id. Default: `7d`. */
  readonly retention?: Duration;
}

export type OutboxSettings = Required<OutboxModuleOptions> & {
  readonly pollInterval: number;
  readonly retention: number;
};

/** PostgreSQL silently truncates identifiers that are longer than this. */
export const MAX_NAME_BYTES = 63;

const INVALID_NAME = `is not a valid name; use 1 to ${MAX_NAME_BYTES} bytes of text`;
const name = z
  .string(INVALID_NAME)
  .refine((text) => /^[^\0]+$/.test(text) && Buffer.byteLength(text) <= MAX_NAME_BYTES, INVALID_NAME);

const NAMES = {
  schema: name.default('public'),
  outboxTable: name.default('warren_outbox'),
  inboxTable: name.default('warren_inbox'),
};

const OPTIONS = keys({
  pool: z.custom<Pool>(isPool, 'is not a Pool from the pg package; a Client or a URL cannot be used'),
  ...NAMES,
  createTables: boolean.default(true),
  relay: boolean.default(true),
  listen: boolean.default(true),
  pollInterval: duration('10ms', '1h').default(1000),
  retention: duration('100ms', '3650d').prefault('7d'),
  connection: z.never('must be set next to useFactory, not in its result').optional(),
});

/** Applies the defaults. Throws one `INVALID_CONFIG` error that lists every invalid option. */
export function parseOutboxOptions(options: OutboxModuleOptions): OutboxSettings {
  return check('OutboxModule', OPTIONS, options);
}

export function parseSqlOptions(
  options: OutboxSqlOptions,
  caller = 'outboxSql',
): Required<OutboxTableNames> & { step: number } {
  return check(caller, keys({ ...NAMES, step: integer(1, 2).default(1) }), options);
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

/** Avoids `instanceof Pool`, because the app may have installed a different copy of `pg`. */
function isPool(value: unknown): boolean {
  const pool = value as Partial<Pool> | null | undefined;
  return typeof pool?.connect === 'function' && typeof pool.options?.max === 'number';
}
