import type { Pool, QueryResult, QueryResultRow } from 'pg';
import { unlessAborted } from '../util/async.js';
import { acquireClient, DATABASE_TIMEOUT, withDatabaseTimeout } from './pool.js';

const INDEX_SCANS = 'SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;';

/**
 * Runs a statement without parameters in a READ COMMITTED transaction of its own, in a single round trip. The server
 * commits it without waiting for the app, so an app that freezes holds no locks. For `indexScans`, see
 * `BEGIN_WITH_INDEX_SCANS`.
 */
export function runStatement<Row extends QueryResultRow>(
  pool: Pool,
  statement: string,
  { signal, indexScans = false }: { readonly signal?: AbortSignal; readonly indexScans?: boolean },
): Promise<Row[]> {
  const text = `SET TRANSACTION ISOLATION LEVEL READ COMMITTED; ${indexScans ? INDEX_SCANS : ''} ${statement}`;
  return withDatabaseTimeout(DATABASE_TIMEOUT, signal, async (deadline) => {
    const { client, release } = await acquireClient(pool, deadline);
    let isClean = false;
    try {
      const results = (await unlessAborted(client.query(text), deadline)) as unknown as QueryResult<Row>[];
      isClean = true;
      return results.at(-1)!.rows;
    } finally {
      release(isClean);
    }
  });
}
