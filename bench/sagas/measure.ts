import assert from 'node:assert';
import { randomInt } from 'node:crypto';
import { RabbitClient, RabbitConsumers, RabbitModule, RabbitMonitor } from 'nestjs-warren';
import { OutboxModule } from 'nestjs-warren/outbox';
import { SagaModule, Sagas } from 'nestjs-warren/sagas';
import { Pool } from 'pg';
import { moduleOf, startApp } from '../app.js';
import { keepInFlight, until } from '../load.js';
import { stopwatch } from '../stats.js';
import { CountByHand, CounterHandler, CounterSaga, CountInSaga } from './counters.js';

export interface SagaRun {
  readonly brokerUrl: string;
  readonly databaseUrl: string;
  /** The two numbers of open sagas. */
  readonly few: number;
  readonly many: number;
  /** The steps of one round. */
  readonly steps: number;
}

export interface SagaResult {
  /** Milliseconds per step, for each round. */
  readonly rounds: Record<'byHand' | 'few' | 'many', number[]>;
  readonly oneKey: { readonly milliseconds: number; readonly count: number; readonly failed: number };
}

export const ONE_KEY_MESSAGES = 100;
const ROUNDS = 3;

/** Bulk-loads the sagas with the keys from $1 to $2, each with one row of history. */
const LOAD_SAGAS = `
  WITH loaded AS (
    INSERT INTO warren_outbox_sagas (name, key, version, state, steps, started_at, updated_at)
    SELECT 'saga', key::text, 1, '{"count":1}', 1, now(), now() FROM generate_series($1::int, $2) AS key
    RETURNING name, key)
  INSERT INTO warren_outbox_saga_history (name, key, slot, step, ran_at, entry)
  SELECT name, key, 1, 1, now(), '{"kind":"start","trigger":"saga","messageId":"loaded","published":[],"timeoutsSet":[]}'
  FROM loaded`;

export async function measureSagas({
  brokerUrl,
  databaseUrl,
  few,
  many,
  steps,
}: SagaRun): Promise<SagaResult> {
  const pool = new Pool({ connectionString: databaseUrl, max: 25 });
  const queues = {
    saga: { prefetch: 100, concurrency: 20 },
    'by-hand': { prefetch: 100, concurrency: 20 },
    counted: {},
  };
  const root = RabbitModule.forRoot({ config: { connection: { url: brokerUrl }, queues } });
  const app = await startApp(
    moduleOf({ imports: [root, OutboxModule.forRoot({ pool }), SagaModule.forRoot()] }),
    [CounterSaga, CounterHandler],
  );
  const [rabbit, consumers] = [app.get(RabbitClient), app.get(RabbitConsumers)];
  let [counted, failed] = [0, 0];
  await consumers.subscribe('counted', () => counted++);
  app.get(RabbitMonitor).events$.subscribe(({ type }) => (failed += Number(type.startsWith('message.'))));

  /** Fills the queue, and then times its messages until the message that each step publishes has arrived. */
  async function time(contract: typeof CountInSaga, count: number, keyOf: () => string): Promise<number> {
    await consumers.pause(contract.routingKey);
    await keepInFlight(200, count, () => rabbit.publish(contract, { key: keyOf() }));
    const [goal, read] = [counted + count, stopwatch()];
    await consumers.resume(contract.routingKey);
    await until(() => counted + failed >= goal);
    return read().milliseconds;
  }
  const round = async (contract: typeof CountInSaga, keys: number): Promise<number> =>
    (await time(contract, steps, () => String(randomInt(keys)))) / steps;

  await pool.query('CREATE TABLE counters (key text COLLATE "C" PRIMARY KEY, state json NOT NULL)');
  await pool.query(`INSERT INTO counters SELECT generate_series(0, ${few - 1}), '{"count":1}'`);
  await pool.query(LOAD_SAGAS, [0, few - 1]);
  await pool.query('VACUUM ANALYZE');
  // The first two rounds only warm up the JIT compiler and the connections.
  for (const contract of [CountByHand, CountInSaga]) await round(contract, few);
  const rounds: SagaResult['rounds'] = { byHand: [], few: [], many: [] };
  while (rounds.few.length < ROUNDS) {
    rounds.byHand.push(await round(CountByHand, few));
    rounds.few.push(await round(CountInSaga, few));
  }

  await pool.query(LOAD_SAGAS, [few, many - 1]);
  await pool.query('VACUUM ANALYZE');
  await pool.query('CHECKPOINT');
  while (rounds.many.length < ROUNDS) rounds.many.push(await round(CountInSaga, many));
  assert.equal(failed, 0, 'A step failed');

  const milliseconds = await time(CountInSaga, ONE_KEY_MESSAGES, () => 'one');
  const saga = await app.get(Sagas).get<{ count: number }>('saga', 'one');
  return { rounds, oneKey: { milliseconds, count: saga?.state.count ?? 0, failed } };
}
