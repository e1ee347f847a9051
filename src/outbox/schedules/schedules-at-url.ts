import { Pool } from 'pg';
import { Codecs } from '../../message/codecs.js';
import { printable } from '../../message/message.js';
import { DatabaseClock } from '../../postgres/database-clock.js';
import { describeDatabaseError } from '../../postgres/pool.js';
import { qualifiedName } from '../../postgres/versioned-tables.js';
import { ignore } from '../../util/async.js';
import { RabbitError } from '../../util/errors.js';
import { type OutboxTableNames, parseSqlOptions } from '../outbox-options.js';
import { Schedules } from './schedules.js';

const TIMEOUT = 30_000;
const MAX_DECODED_BYTES = 1024 * 1024;

/** Connects to an app's database for the `warren` command, runs `work`, and disconnects. It creates no tables. */
export async function withSchedulesAt<T>(
  url: string,
  names: OutboxTableNames,
  work: (schedules: Schedules, database: Pool) => Promise<T>,
): Promise<T> {
  const { schema, outboxTable } = parseSqlOptions(names, 'warren schedules');
  const pool = new Pool({
    connectionString: url,
    max: 1,
    connectionTimeoutMillis: TIMEOUT,
    query_timeout: TIMEOUT,
  });
  pool.on('error', ignore);
  try {
    await requireOutbox(pool, qualifiedName(schema, outboxTable));
    const schedules = new Schedules({
      pool,
      schema,
      outboxTable,
      listen: false,
      createTables: false,
      timeout: TIMEOUT,
      clock: new DatabaseClock(),
      codecs: new Codecs({}, MAX_DECODED_BYTES),
      wake: ignore,
    });
    return await work(schedules, pool);
  } finally {
    await pool.end();
  }
}

/** Without this check, a wrong database or schema would look like one in which nothing waits. */
async function requireOutbox(pool: Pool, outbox: string): Promise<void> {
  let found: string | null | undefined;
  try {
    const { rows } = await pool.query<{ name: string | null }>('SELECT to_regclass($1)::text AS name', [
      outbox,
    ]);
    found = rows[0]?.name;
  } catch (error) {
    const message = `Cannot use PostgreSQL: ${describeDatabaseError(error)}. Check --database-url.`;
    throw new RabbitError('CONNECTION_FAILED', printable(message));
  }
  if (found) return;
  const message = `The database has no table ${outbox}. Check --database-url, --schema and --outbox-table.`;
  throw new RabbitError('TOPOLOGY_MISMATCH', printable(message));
}
