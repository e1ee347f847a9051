import { RabbitConsumers } from 'nestjs-warren';
import { outboxSql } from 'nestjs-warren/outbox';
import { expect, it } from 'vitest';
import { startApp } from '../../support/index.js';
import { ownBroker } from '../../support/own-broker.js';
import { range, usePostgres } from '../../support/postgres.js';
import { runProgram } from '../programs/run.js';

const broker = ownBroker(() => ({}));
const { server: database, openPool } = usePostgres();

const PLANS = 20_000;
const patiently = { timeout: 240_000, interval: 200 };

const TABLES = `
  CREATE TABLE plans (id int PRIMARY KEY, state text DEFAULT 'new', message_id text, due float8, act_at float8 DEFAULT 0);
  CREATE INDEX ON plans (state, act_at);
  CREATE TABLE fired (id text)`;

/** The broker may get a message twice, so only the outbox table shows whether a time was fired twice. */
const RECORD_FIRINGS = `
  CREATE FUNCTION record() RETURNS trigger LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO fired VALUES (substring(NEW.properties::text FROM 'tick@[^"]+')); RETURN NULL; END$$;
  CREATE TRIGGER record AFTER INSERT ON warren_outbox FOR EACH ROW
    WHEN (NEW.routing_key LIKE '%ticks') EXECUTE FUNCTION record()`;

const config = () => ({
  connection: { url: broker().url },
  queues: { releases: { type: 'quorum', prefetch: 500 }, ticks: { type: 'quorum' } } as const,
});

async function startInstance() {
  const instance = runProgram(['schedule-shop', database().url], {
    ...config(),
    schedules: { tick: { cron: '* * * * * *', queue: 'ticks', payload: 'tick', missed: 'all' } },
  });
  await instance.prints(/ready/);
  return instance;
}

/** Records when each `messageId` first arrives. */
async function startReceiver() {
  const { app, rabbit } = await startApp({ config: config() });
  const collect = async (queue: string) => {
    const arrivals = new Map<string, number>();
    await app.get(RabbitConsumers).subscribe(queue, (_, { messageId }) => {
      if (!arrivals.has(messageId!)) arrivals.set(messageId!, Date.now());
    });
    return arrivals;
  };
  return { rabbit, releases: await collect('releases'), ticks: await collect('ticks') };
}

it(`sends each of ${PLANS} schedules that was not cancelled, while the apps, the broker and the database crash`, async () => {
  const pool = openPool({ options: '' }).on('error', () => {});
  const count = async (from: string) => (await pool.query(`SELECT count(*)::int FROM ${from}`)).rows[0].count;
  await pool.query(`${outboxSql()}; ${TABLES}; ${RECORD_FIRINGS}`);
  const { rabbit, releases, ticks } = await startReceiver();
  const instances = await Promise.all(range(3).map(startInstance));

  async function kill(index: number) {
    instances[index]!.signal('SIGKILL');
    const { code, output } = await instances[index]!.ended;
    expect(code, output).toBeNull();
  }
  const crashApp = (index: number) =>
    kill(index).then(async () => (instances[index] = await startInstance()));
  const faults = [
    () => crashApp(0),
    () => database().restart(),
    () => broker().restart(),
    () => Promise.all(range(3).map(crashApp)),
    () => database().restart(),
  ];

  const share = PLANS / faults.length;
  for (const [round, fault] of faults.entries()) {
    const [first, last] = [round * share + 1, (round + 1) * share];
    const before = releases.size;
    await pool.query('INSERT INTO plans SELECT generate_series($1::int, $2)', [first, last]);
    // The fault comes while messages are being scheduled, changed and sent.
    await expect.poll(() => count("plans WHERE state = 'new'"), patiently).toBeLessThan(share * 0.75);
    await expect.poll(() => releases.size, patiently).toBeGreaterThan(before + 100);
    await fault();
  }

  await expect.poll(() => count("plans WHERE state IN ('new', 'to change')"), patiently).toBe(0);
  await expect.poll(() => count('warren_outbox_schedules'), patiently).toBe(0);
  const lastFaultAt = Date.now();
  const timeOf = (id: string) => Date.parse(id.slice('tick@'.length));
  await expect.poll(() => Math.max(...[...ticks.keys()].map(timeOf)), patiently).toBeGreaterThan(lastFaultAt);
  await expect.poll(() => count("warren_outbox WHERE routing_key LIKE '%releases'"), patiently).toBe(0);
  const fired: string[] = (await pool.query('SELECT id FROM fired ORDER BY id')).rows.map(({ id }) => id);
  await expect.poll(() => fired.filter((id) => !ticks.has(id)), patiently).toEqual([]);
  await Promise.all(range(3).map(kill));
  // All that the relays sent is in the queue ahead of this message.
  await rabbit.send('releases', 0, { messageId: 'last' });
  await expect.poll(() => releases.delete('last'), patiently).toBe(true);

  const { rows: plans } = await pool.query('SELECT * FROM plans');
  const known = new Set(plans.map((plan) => plan.message_id));
  expect(plans).toHaveLength(PLANS);
  expect(new Set(plans.map(({ state }) => state))).toEqual(
    new Set(['waiting', 'cancelled', 'moved', 'too late']),
  );
  expect({
    cancelledButSent: plans.filter((plan) => plan.state === 'cancelled' && releases.has(plan.message_id)),
    lost: plans.filter((plan) => plan.state !== 'cancelled' && !releases.has(plan.message_id)),
    early: plans.filter((plan) => releases.get(plan.message_id)! < plan.due),
    neverCommitted: [...releases.keys()].filter((id) => !known.has(id)),
  }).toEqual({ cancelledButSent: [], lost: [], early: [], neverCommitted: [] });

  const everySecond = (length: number) =>
    range(length).map((n) => `tick@${new Date(timeOf(fired[0]!) + n * 1000).toISOString()}`);
  expect(fired).toEqual(everySecond(fired.length));
  expect([...ticks.keys()].toSorted()).toEqual(everySecond(ticks.size));
  expect([...ticks].filter(([id, arrivedAt]) => arrivedAt < timeOf(id))).toEqual([]);
}, 1_200_000);
