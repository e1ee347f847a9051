import { escapeIdentifier, type PoolClient } from 'pg';
import { RabbitError } from '../util/errors.js';
import { printable } from '../message/message.js';
import { withDatabaseTimeout, inTransaction, describeDatabaseError } from '../postgres/transactions.js';
import { parseTableNames, type OutboxSettings, type OutboxTableNames } from './outbox-options.js';

/** The version of the tables and of their rows, which wait there across upgrades. */
export const FORMAT = 1;

/** The advisory lock under which instances that start together take turns: "warren" in ASCII. */
const CREATION_LOCK = 0x77617272656e;

/** A wrong user, password or database, or a missing privilege. */
const ACCESS_CODES = /^(28...|3D000|42501)$/;

/** A table's version is the default of its `format` column, which dumps and migration tools keep. */
const FORMAT_OF_TABLE = `
  SELECT pg_get_expr(d.adbin, d.adrelid) AS format, c.relkind = 'p' AS "isPartitioned"
  FROM pg_class c
  JOIN pg_namespace n ON n.oid = c.relnamespace
  LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname = 'format'
  LEFT JOIN pg_attrdef d ON d.adrelid = c.oid AND d.adnum = a.attnum
  WHERE n.nspname = $1 AND c.relname = $2`;

const DEFINITIONS = {
  outboxTable: (table: string): string => `CREATE TABLE ${table} (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  format smallint NOT NULL DEFAULT ${FORMAT},
  exchange text NOT NULL,
  routing_key text NOT NULL,
  mandatory boolean NOT NULL,
  properties json NOT NULL,
  body bytea NOT NULL,
  written_at timestamptz NOT NULL DEFAULT clock_timestamp(),
  deliver_at timestamptz,
  attempts integer NOT NULL DEFAULT 0,
  next_attempt_at timestamptz NOT NULL DEFAULT clock_timestamp(),
  last_error text
);
CREATE INDEX ON ${table} (next_attempt_at, id);
`,
  inboxTable: (table: string): string => `CREATE TABLE ${table} (
  format smallint NOT NULL DEFAULT ${FORMAT},
  queue text NOT NULL,
  message_id text NOT NULL,
  handled_at timestamptz NOT NULL DEFAULT clock_timestamp(),
  PRIMARY KEY (queue, message_id)
);
CREATE INDEX ON ${table} (handled_at);
`,
};

type TableKey = keyof typeof DEFINITIONS;

const TABLE_KEYS = Object.keys(DEFINITIONS) as TableKey[];

/** The table's name as SQL. */
export function qualifiedTableName(names: Required<OutboxTableNames>, key: TableKey): string {
  return `${escapeIdentifier(names.schema)}.${escapeIdentifier(names[key])}`;
}

/** The statements that make both tables in an existing schema, for a migration of your own. */
export function outboxSql(names: OutboxTableNames = {}): string {
  const checked = parseTableNames(names);
  return TABLE_KEYS.map((key) => DEFINITIONS[key](qualifiedTableName(checked, key))).join('\n');
}

/** Checks the tables' format, and with `createTables` makes what is missing. */
export async function prepareTables(settings: OutboxSettings, timeout: number): Promise<void> {
  // At a stricter level, the instance that waited for the lock would not see what the other has made.
  const begin = `BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(${CREATION_LOCK})`;
  try {
    await withDatabaseTimeout(timeout, undefined, (signal) =>
      inTransaction(settings.pool, { begin, signal }, async (client) => {
        for (const key of TABLE_KEYS) await prepareTable(client, settings, key);
      }),
    );
  } catch (error) {
    if (error instanceof RabbitError) throw error;
    const isRefusal = ACCESS_CODES.test(String((error as { code?: unknown } | undefined)?.code));
    const advice = isRefusal
      ? "Check the pool's user, password and database, and the user's privileges"
      : "Check the pool's address, and that the server runs";
    throw new RabbitError(
      isRefusal ? 'ACCESS_REFUSED' : 'CONNECTION_FAILED',
      printable(
        `OutboxModule cannot prepare its tables in PostgreSQL: ${describeDatabaseError(error)}. ${advice}.`,
      ),
    );
  }
}

async function prepareTable(client: PoolClient, settings: OutboxSettings, key: TableKey): Promise<void> {
  const table = qualifiedTableName(settings, key);
  const { rows } = await client.query<{ format: string | null; isPartitioned: boolean }>(FORMAT_OF_TABLE, [
    settings.schema,
    settings[key],
  ]);
  // Rows are removed by their `ctid`, which each partition would have once.
  if (rows[0]?.isPartitioned)
    throw mismatch(table, 'is partitioned. Make it a plain table, as outboxSql() does');
  const format = rows[0]?.format;
  if (format === String(FORMAT)) return;
  if (format === null)
    throw mismatch(table, `has no format, so it is not this module's. Set ${key} to another name`);
  if (format !== undefined) {
    throw mismatch(
      table,
      `has format ${format}, not ${FORMAT}. Use the release of nestjs-warren that made it`,
    );
  }
  if (!settings.createTables)
    throw mismatch(table, 'does not exist. Make it with outboxSql(), or leave createTables on');

  // IF NOT EXISTS would ask for the privilege even where the schema is there.
  const schemas = await client.query('SELECT FROM pg_namespace WHERE nspname = $1', [settings.schema]);
  if (schemas.rowCount === 0) await client.query(`CREATE SCHEMA ${escapeIdentifier(settings.schema)}`);
  await client.query(DEFINITIONS[key](table));
}

function mismatch(table: string, problem: string): RabbitError {
  return new RabbitError('TOPOLOGY_MISMATCH', printable(`OutboxModule: the table ${table} ${problem}.`));
}
