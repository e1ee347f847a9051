import { escapeIdentifier, type Pool, type PoolClient } from 'pg';
import { printable } from '../message/message.js';
import { RabbitError } from '../util/errors.js';
import { DATABASE_TIMEOUT, describeDatabaseError } from './pool.js';
import { inTimedTransaction, queryRows, type SqlTransaction } from './transactions.js';

/** The advisory lock that stops instances from creating tables at the same time. The key is "warren" in ASCII. */
export const CREATION_LOCK = 0x77617272656e;

/** PostgreSQL's error codes for a wrong user, password or database, and for a missing privilege. */
const ACCESS_DENIED_CODES = /^(28...|3D000|42501)$/;

/** A table's version is stored as the default of its `format` column, because dumps and migration tools keep that. */
const SELECT_FORMAT = `
  SELECT pg_get_expr(d.adbin, d.adrelid) AS format, c.relkind::text AS kind
  FROM pg_class c
  JOIN pg_namespace n ON n.oid = c.relnamespace
  LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname = 'format'
  LEFT JOIN pg_attrdef d ON d.adrelid = c.oid AND d.adnum = a.attnum
  WHERE n.nspname = $1::text AND c.relname = $2::text`;

export interface Table {
  readonly name: string;
  /** The module option that sets the table's name, for error messages. */
  readonly option: string;
  readonly createSql: (qualifiedName: string) => string;
}

export interface TableSettings {
  readonly pool: Pool;
  readonly schema: string;
  readonly format: number;
  readonly createTables: boolean;
  readonly timeout: number;
  readonly moduleName: string;
  /** The public function that returns the tables' SQL for a migration, for error messages. */
  readonly sqlFunction: string;
}

export function qualifiedName(schema: string, table: string): string {
  return `${escapeIdentifier(schema)}.${escapeIdentifier(table)}`;
}

/** Checks that each table has the expected format version. With `createTables`, it creates the missing ones. */
export async function prepareTables(settings: TableSettings, tables: readonly Table[]): Promise<void> {
  // At a stricter isolation level, an instance that waited for the lock would not see the tables just created.
  // The idle timeout frees the lock if this instance freezes.
  const begin = `BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = ${DATABASE_TIMEOUT}`;
  try {
    await inTimedTransaction(settings.pool, { begin, timeout: settings.timeout }, async (client) => {
      for (const table of tables) await prepareTable(client, settings, table);
    });
  } catch (error) {
    if (error instanceof RabbitError) throw error;
    const isDenied = ACCESS_DENIED_CODES.test(String((error as { code?: unknown } | undefined)?.code));
    const advice = isDenied
      ? "Check the pool's user, password and database, and the user's privileges"
      : "Check the pool's address, and that the server is running";
    const message = `${settings.moduleName} cannot prepare its tables in PostgreSQL: ${describeDatabaseError(error)}. ${advice}.`;
    throw new RabbitError(isDenied ? 'ACCESS_REFUSED' : 'CONNECTION_FAILED', printable(message));
  }
}

export function missingTable(settings: TableSettings, table: Table): RabbitError {
  const problem = `does not exist. Create it with ${settings.sqlFunction}, or leave createTables on`;
  return tableMismatch(settings, table, problem);
}

function tableMismatch({ moduleName, schema }: TableSettings, table: Table, problem: string): RabbitError {
  const message = `${moduleName}: the table ${qualifiedName(schema, table.name)} ${problem}.`;
  return new RabbitError('TOPOLOGY_MISMATCH', printable(message));
}

/** Resolves to whether `tx` sees the table. Throws `TOPOLOGY_MISMATCH` if this release cannot use it. */
export async function checkTable(
  tx: SqlTransaction,
  settings: TableSettings,
  table: Table,
): Promise<boolean> {
  const { schema, format, sqlFunction } = settings;
  const mismatch = (problem: string): RabbitError => tableMismatch(settings, table, problem);
  type Found = { format: string | null; kind: string };
  const [found] = await queryRows<Found>(tx, SELECT_FORMAT, [schema, table.name]);
  // Rows are deleted by their `ctid`, which is not unique across the partitions of a partitioned table.
  if (found?.kind === 'p') throw mismatch(`is partitioned. Make it a plain table, as ${sqlFunction} does`);
  if (found?.format === String(format)) return true;
  if (found?.format === null)
    throw mismatch(
      `has no format version, so this module did not create it. Set ${table.option} to another name`,
    );
  if (found)
    throw mismatch(
      `has format ${found.format}, not ${format}. Use the release of nestjs-warren that created it`,
    );
  return false;
}

async function prepareTable(client: PoolClient, settings: TableSettings, table: Table): Promise<void> {
  const { schema } = settings;
  // Only a missing table needs the lock, which an app's transaction may hold for long while it creates other tables.
  if (await checkTable(client, settings, table)) return;
  await client.query(`SELECT pg_advisory_xact_lock(${CREATION_LOCK})`);
  if (await checkTable(client, settings, table)) return;
  if (!settings.createTables) throw missingTable(settings, table);

  // CREATE SCHEMA IF NOT EXISTS would need the CREATE privilege even when the schema exists.
  const schemas = await client.query('SELECT FROM pg_namespace WHERE nspname = $1', [schema]);
  if (schemas.rowCount === 0) await client.query(`CREATE SCHEMA ${escapeIdentifier(schema)}`);
  await client.query(table.createSql(qualifiedName(schema, table.name)));
}
