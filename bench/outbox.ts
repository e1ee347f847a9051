import assert from 'node:assert';
import { EventEmitter, once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import type { INestApplicationContext } from '@nestjs/common';
import { RabbitAdmin, RabbitClient, RabbitConsumers, RabbitModule } from 'nestjs-warren';
import { Outbox, OutboxModule } from 'nestjs-warren/outbox';
import { Pool } from 'pg';
import type { Broker } from '../tools/broker/launcher.js';
import { startPostgres } from '../tools/postgres/launcher.js';
import { moduleOf, startApp } from './app.js';
import { median, percentile, rounded, stopwatch, table, times } from './stats.js';
import { inFreshProcess } from './fresh-process.js';
import { keepInFlight, payloadsOf, scaled, until } from './load.js';

interface OutboxRun {
  readonly brokerUrl: string;
  readonly databaseUrl: string;
  /** The number of outbox rows in the short backlog and in the long one. */
  readonly short: number;
  readonly long: number;
  readonly deliveries: number;
}

/** Milliseconds per message, for direct publishing and for relaying each backlog. */
type Round = Record<'direct' | 'short' | 'long', number>;

const ROUNDS = 3;
const DELIVERY_INTERVAL = 10;
const PAYLOAD = payloadsOf(250)(1);

export async function measureOutbox(run: OutboxRun): Promise<{ rounds: Round[]; latencies: number[] }> {
  const pool = new Pool({ connectionString: run.databaseUrl });
  const config = { connection: { url: run.brokerUrl }, queues: { sink: {}, idle: {} } };
  const app = await startApp(
    moduleOf({ imports: [RabbitModule.forRoot({ config }), OutboxModule.forRoot({ pool })] }),
  );
  // The first runs only warm up the JIT compiler and the connections, and are not counted.
  await publishDirectly(app, run.short);
  await drain(app, pool, run.short);

  const rounds: Round[] = [];
  while (rounds.length < ROUNDS) {
    rounds.push({
      direct: await publishDirectly(app, run.long),
      short: await drain(app, pool, run.short),
      long: await drain(app, pool, run.long),
    });
  }
  return { rounds, latencies: await timeDeliveries(app, pool, run.deliveries) };
}

function publishDirectly(app: INestApplicationContext, count: number): Promise<number> {
  const rabbit = app.get(RabbitClient);
  return timeEach(app, count, () => keepInFlight(500, count, () => rabbit.send('sink', PAYLOAD)));
}

/** Commits `count` outbox rows at once, and times the relay until it has deleted the last one. */
export async function drain(app: INestApplicationContext, pool: Pool, count: number): Promise<number> {
  const outbox = app.get(Outbox);
  const columns = 'exchange, routing_key, mandatory, properties, body';
  const copyRow = `INSERT INTO warren_outbox (${columns}) SELECT ${columns} FROM warren_outbox, generate_series(2, $1)`;
  // Polls the newest row, which is cheap because the relay deletes the oldest rows first.
  const lastRow = 'SELECT FROM warren_outbox ORDER BY id DESC LIMIT 1';
  await pool.query('VACUUM ANALYZE warren_outbox');
  await outbox.transaction(async (tx) => {
    await outbox.send(tx, 'sink', PAYLOAD);
    await tx.query(copyRow, [count]);
  });
  return timeEach(app, count, () => until(async () => (await pool.query(lastRow)).rowCount === 0));
}

/** Times `work`, which must put `count` messages into the queue `sink`. Gives the milliseconds per message. */
export async function timeEach(
  app: INestApplicationContext,
  count: number,
  work: () => Promise<void>,
): Promise<number> {
  const read = stopwatch();
  await work();
  const { milliseconds } = read();
  assert.equal(await app.get(RabbitAdmin).purge('sink'), count, 'Not every message arrived, or not once');
  return milliseconds / count;
}

/** Measures the time from `COMMIT` to the start of the handler, on an otherwise idle app. */
async function timeDeliveries(app: INestApplicationContext, pool: Pool, count: number): Promise<number[]> {
  const outbox = app.get(Outbox);
  const handler = new EventEmitter();
  await app.get(RabbitConsumers).subscribe('idle', () => void handler.emit('ran', performance.now()));
  await pool.query('VACUUM ANALYZE warren_outbox');
  const latencies: number[] = [];
  while (latencies.length < count) {
    await sleep(DELIVERY_INTERVAL);
    const [[deliveredAt], committingAt] = await Promise.all([
      once(handler, 'ran'),
      outbox.transaction((tx) => outbox.send(tx, 'idle', PAYLOAD).then(() => performance.now())),
    ]);
    latencies.push(deliveredAt - committingAt);
  }
  return latencies;
}

export async function reportOutbox(broker: Broker, scale: number): Promise<string> {
  const postgres = await startPostgres();
  const sizes = {
    short: scaled(10_000, scale),
    long: scaled(100_000, scale),
    deliveries: scaled(500, scale),
  };
  const run = { brokerUrl: broker.url, databaseUrl: postgres.url, ...sizes };
  const { rounds, latencies } = await inFreshProcess(import.meta.url, measureOutbox, run);
  await postgres.stop();

  const each = (kind: keyof Round): number => median(rounds.map((round) => round[kind]));
  return `### Outbox\n\n${table([
    ['', 'Measured'],
    ['Direct publishing', `${rounded(1000 / each('direct'))} a second`],
    [
      'The relay',
      `${rounded(1000 / each('long'))} a second, ${times(each('direct') / each('long'))} the direct rate`,
    ],
    [`One row, with ${rounded(run.short)} waiting`, `${rounded(each('short') * 1000)} µs`],
    [`One row, with ${rounded(run.long)} waiting`, `${rounded(each('long') * 1000)} µs`],
    [
      'Commit to delivery, when idle',
      `p50 ${rounded(median(latencies))} ms, p99 ${rounded(percentile(latencies, 99))} ms`,
    ],
  ])}`;
}
