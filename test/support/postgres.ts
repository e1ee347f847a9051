import { RabbitMonitor, type RabbitEvent } from 'nestjs-warren';
import { Inbox, Outbox, OutboxModule, type OutboxModuleOptions } from 'nestjs-warren/outbox';
import { escapeIdentifier, Pool, type PoolClient, type PoolConfig } from 'pg';
import { afterAll, beforeAll, onTestFinished } from 'vitest';
import { startPostgres, type Postgres } from '../../tools/postgres/launcher.js';
import { observe, startApp, testPrefix } from './index.js';

type AppOptions = Parameters<typeof startApp>[0] & { outbox?: Partial<OutboxModuleOptions> };

export async function transaction<T>(pool: Pool, work: (tx: PoolClient) => Promise<T>, end = 'COMMIT') {
  const tx = await pool.connect();
  try {
    await tx.query('BEGIN');
    const result = await work(tx);
    await tx.query(end);
    return result;
  } catch (error) {
    await tx.query('ROLLBACK');
    throw error;
  } finally {
    tx.release();
  }
}

/** Starts a PostgreSQL for the file. Each test has its own schema, which is first on its pools' search path. */
export function usePostgres() {
  let server: Postgres;
  beforeAll(async () => {
    server = await startPostgres({ settings: { fsync: 'off' } });
  }, 240_000);
  afterAll(() => server.stop());

  function openPool(config: PoolConfig = {}) {
    const options = `-c search_path=${escapeIdentifier(testPrefix())}`;
    const pool = new Pool({ connectionString: server.url, options, ...config });
    onTestFinished(() => (pool.ending ? undefined : pool.end()));
    return pool;
  }

  /** An app with `OutboxModule`, and by default the queue `orders`, which nothing consumes. */
  async function startOutbox({ outbox: options, imports = [], ...rest }: AppOptions = {}) {
    const pool = options?.pool ?? openPool();
    const module = OutboxModule.forRoot({ pool, schema: testPrefix(), pollInterval: 50, ...options });
    const started = await startApp({
      config: { queues: { orders: {} } },
      ...rest,
      imports: [module, ...imports],
    });
    const monitor = started.app.get(RabbitMonitor);
    const outbox = started.app.get(Outbox);
    const events: RabbitEvent[] = [];
    monitor.events$.subscribe((event) => {
      if (event.type.startsWith('outbox.')) events.push(event);
    });
    const select = async (text: string, values?: unknown[]) => (await pool.query(text, values)).rows;
    return {
      ...started,
      pool,
      outbox,
      inbox: started.app.get(Inbox),
      broker: await observe(),
      events,
      select,
      status: () => monitor.status().outbox!,
      rows: () => select('SELECT * FROM warren_outbox ORDER BY id'),
      /** Sends the payloads to a queue, in one transaction. */
      commit: (queue: string, ...payloads: unknown[]) =>
        transaction(pool, async (tx) => {
          const ids: string[] = [];
          for (const payload of payloads) ids.push((await outbox.send(tx, queue, payload)).messageId);
          return ids;
        }),
    };
  }

  return { server: () => server, openPool, startOutbox };
}

export const range = (length: number) => Array.from({ length }, (_, index) => index);
