import 'reflect-metadata';
import { randomUUID } from 'node:crypto';
import { EventEmitter, once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { type INestApplicationContext, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { connect } from 'amqplib';
import { RabbitAdmin, RabbitClient, RabbitConsumers, RabbitModule } from 'nestjs-warren';
import { Outbox, OutboxModule } from 'nestjs-warren/outbox';
import { Pool, type PoolClient } from 'pg';
import { startPostgres } from '../tools/postgres/launcher.js';

export interface OutboxFigures {
  /** Confirmed messages a second by `RabbitClient.send`, with 1,000 in flight. */
  readonly directPerSecond: number;
  /** Rows a second that one relay publishes and removes, of the long backlog. */
  readonly relayPerSecond: number;
  /** The relay's rate over the direct one. */
  readonly relayShare: number;
  /** From sending `COMMIT` to the start of the handler, with nothing else going on. */
  readonly commitToDeliveryMs: { readonly p50: number; readonly p99: number };
  readonly shortBacklog: BacklogCost;
  readonly longBacklog: BacklogCost;
}

export interface BacklogCost {
  readonly rows: number;
  readonly microsecondsPerRow: number;
}

const ROUNDS = 3;
const IN_FLIGHT = 1000;
const IDLE_PAUSE_MS = 10;
const DRAIN_TIMEOUT_MS = 300_000;
const PAYLOAD = { orderId: randomUUID(), note: 'x'.repeat(190) };

/**
 * Persistent messages of about 250 bytes go to a durable classic queue, through a PostgreSQL with its default
 * settings. Each rate is the median of three rounds. `scale` 1 is the full size.
 */
export async function measureOutbox(options: { brokerUrl: string; scale: number }): Promise<OutboxFigures> {
  const { brokerUrl, scale } = options;
  const prefix = `bench-outbox-${randomUUID()}`;
  const queues = { sink: { name: `${prefix}.sink` }, idle: { name: `${prefix}.idle` } };
  const postgres = await startPostgres();
  const pool = new Pool({ connectionString: postgres.url }).on('error', () => {});

  @Module({
    imports: [
      RabbitModule.forRoot({ config: { connection: { url: brokerUrl }, prefix, queues } }),
      OutboxModule.forRoot({ pool }),
    ],
  })
  class BenchModule {}

  let app: INestApplicationContext | undefined;
  try {
    app = await NestFactory.createApplicationContext(BenchModule, {
      logger: ['warn', 'error'],
      abortOnError: false,
    });
    return await measure(app, pool, scale);
  } finally {
    await app?.close();
    await pool.end();
    await postgres.stop();
    await deleteQueues(brokerUrl, [queues.sink.name, queues.idle.name, `${queues.idle.name}.dlq`]);
  }
}

async function measure(app: INestApplicationContext, pool: Pool, scale: number): Promise<OutboxFigures> {
  const [short, long] = [Math.ceil(10_000 * scale), Math.ceil(100_000 * scale)];
  const rounds: Record<'direct' | 'short' | 'long', number>[] = [];
  // The first of each warms up.
  await publishDirectly(app, short);
  await drain(app, pool, short);
  while (rounds.length < ROUNDS) {
    rounds.push({
      direct: await publishDirectly(app, long),
      short: await drain(app, pool, short),
      long: await drain(app, pool, long),
    });
  }
  const median = (key: 'direct' | 'short' | 'long'): number =>
    percentile(
      rounds.map((round) => round[key]),
      0.5,
    );
  const latencies = await timeDeliveries(app, pool, Math.ceil(1000 * scale));

  return {
    directPerSecond: (long / median('direct')) * 1000,
    relayPerSecond: (long / median('long')) * 1000,
    relayShare: median('direct') / median('long'),
    commitToDeliveryMs: { p50: percentile(latencies, 0.5), p99: percentile(latencies, 0.99) },
    shortBacklog: { rows: short, microsecondsPerRow: (median('short') / short) * 1000 },
    longBacklog: { rows: long, microsecondsPerRow: (median('long') / long) * 1000 },
  };
}

/** Resolves to the milliseconds until the last confirm. */
async function publishDirectly(app: INestApplicationContext, count: number): Promise<number> {
  const rabbit = app.get(RabbitClient);
  let left = count;
  const startedAt = performance.now();
  await Promise.all(
    Array.from({ length: IN_FLIGHT }, async () => {
      while (left-- > 0) await rabbit.send('sink', PAYLOAD);
    }),
  );
  const elapsed = performance.now() - startedAt;
  await emptySink(app, count);
  return elapsed;
}

/** Commits so many rows at once, and resolves to the milliseconds until the last one is removed. */
async function drain(app: INestApplicationContext, pool: Pool, count: number): Promise<number> {
  const outbox = app.get(Outbox);
  await pool.query('VACUUM ANALYZE warren_outbox');
  await outbox.transaction(async (tx) => {
    await outbox.send(tx, 'sink', PAYLOAD);
    await copyRow(tx, count - 1);
  });
  const startedAt = performance.now();
  // The relay starts at the other end, so this reads one row.
  while ((await pool.query('SELECT FROM warren_outbox ORDER BY id DESC LIMIT 1')).rowCount !== 0) {
    if (performance.now() - startedAt > DRAIN_TIMEOUT_MS) throw new Error('The outbox does not drain.');
    await sleep(10);
  }
  const elapsed = performance.now() - startedAt;
  await emptySink(app, count);
  return elapsed;
}

async function copyRow(tx: PoolClient, copies: number): Promise<void> {
  const columns = 'exchange, routing_key, mandatory, properties, body';
  await tx.query(
    `INSERT INTO warren_outbox (${columns}) SELECT ${columns} FROM warren_outbox, generate_series(1, $1)`,
    [copies],
  );
}

async function emptySink(app: INestApplicationContext, expected: number): Promise<void> {
  const arrived = await app.get(RabbitAdmin).purge('sink');
  if (arrived !== expected) throw new Error(`${arrived} messages arrived, not ${expected}.`);
}

async function timeDeliveries(app: INestApplicationContext, pool: Pool, count: number): Promise<number[]> {
  const outbox = app.get(Outbox);
  const handler = new EventEmitter();
  await app.get(RabbitConsumers).subscribe('idle', () => void handler.emit('ran', performance.now()));
  await pool.query('VACUUM ANALYZE warren_outbox');
  const latencies: number[] = [];
  while (latencies.length < count) {
    await sleep(IDLE_PAUSE_MS);
    const [[deliveredAt], committingAt] = await Promise.all([
      once(handler, 'ran', { signal: AbortSignal.timeout(30_000) }),
      outbox.transaction((tx) => outbox.send(tx, 'idle', PAYLOAD).then(() => performance.now())),
    ]);
    latencies.push(deliveredAt - committingAt);
  }
  return latencies;
}

function percentile(values: readonly number[], share: number): number {
  return values.toSorted((a, b) => a - b)[Math.ceil(values.length * share) - 1]!;
}

async function deleteQueues(brokerUrl: string, names: readonly string[]): Promise<void> {
  const connection = await connect(brokerUrl);
  const channel = await connection.createChannel();
  for (const name of names) await channel.deleteQueue(name);
  await connection.close();
}
