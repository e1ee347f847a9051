import { Client } from 'pg';
import { expect, it, onTestFinished } from 'vitest';
import { describeContents, nonEmptyQueues } from '../../../tools/broker/queue-contents.js';
import { usePostgres } from '../../support/postgres.js';
import { IDLE_TIMEOUT } from '../chaos/late-messages.js';
import { deadLettersRetryAfter, ownBroker } from '../../support/own-broker.js';
import { runProgram } from '../programs/run.js';
import { numbers, watchApp } from '../../support/watch-app.js';

const broker = ownBroker(() => ({ erlangFlags: deadLettersRetryAfter(2000) }));
const { server: database } = usePostgres();

const ORDERS = 10_000;
const patiently = { timeout: 120_000, interval: 100 };

const SHOP = `
  CREATE TABLE coupons (id int PRIMARY KEY, releases int NOT NULL DEFAULT 0);
  CREATE TABLE orders (id uuid PRIMARY KEY, coupon int UNIQUE, paid boolean);
  CREATE TABLE handled (order_id uuid)`;

/** While the test holds advisory lock 1, a relay stops between its confirms and the removal of their rows. */
const TRAP = `
  CREATE FUNCTION trap() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END';
  CREATE TRIGGER trap BEFORE DELETE ON warren_outbox EXECUTE FUNCTION trap()`;

async function connect() {
  const client = new Client({ connectionString: database().url }).on('error', () => {});
  await client.connect();
  onTestFinished(() => client.end());
  return client;
}

async function startInstance(instance: number) {
  const retry = { delays: Array<number>(60).fill(1000) };
  const shop = runProgram(['outbox-shop', database().url, String(instance)], {
    connection: { url: broker().url },
    queues: { releases: { type: 'quorum', retry, prefetch: 50, concurrency: 5 } },
  });
  await shop.prints(/ready/);
  return shop;
}

/** For whatever is left of the shop's delay of 100 ms, which the relay rounds up to 10 ms. */
async function makeWaitQueues() {
  const { rabbit, collect, close } = await watchApp({
    connection: { url: broker().url },
    queues: { idle: {} },
  });
  const arrived = await collect('idle');
  await Promise.all(numbers(10, 1).map((tens) => rabbit.send('idle', tens, { delay: tens * 10 })));
  await expect.poll(() => arrived).toHaveLength(10);
  await close();
}

it(`releases each unpaid coupon of ${ORDERS} orders once, while the apps, the broker and the database crash`, async () => {
  let sql = await connect();
  const count = async (from: string) => (await sql.query(`SELECT count(*)::int FROM ${from}`)).rows[0].count;
  await sql.query(SHOP);
  await makeWaitQueues();
  const instances = await Promise.all([0, 1].map(startInstance));
  await sql.query(TRAP);

  let output = '';
  async function kill(instance: number) {
    instances[instance]!.signal('SIGKILL');
    const ended = await instances[instance]!.ended;
    expect(ended.code, ended.output).toBeNull();
    output += ended.output;
  }
  async function crashApps(...which: number[]) {
    await Promise.all(which.map(kill));
    await sql.query('SELECT pg_advisory_unlock_all()');
    await Promise.all(which.map(async (instance) => (instances[instance] = await startInstance(instance))));
  }
  async function crashDatabase() {
    await database().restart();
    sql = await connect();
  }

  let onSale = 0;
  const sellMore = () =>
    sql.query('INSERT INTO coupons SELECT generate_series($1::int, $2)', [
      onSale + 1,
      (onSale += ORDERS / 5),
    ]);
  async function inFullFlow() {
    const before = onSale;
    await sellMore();
    await expect.poll(() => count('handled'), patiently).toBeGreaterThan(before + 100);
  }
  async function afterConfirms() {
    await sql.query('SELECT pg_advisory_lock(1)');
    await sellMore();
    await expect
      .poll(() => count("pg_locks WHERE locktype = 'advisory' AND NOT granted"), patiently)
      .toBeGreaterThan(0);
  }

  await inFullFlow().then(() => crashApps(0));
  await inFullFlow().then(() => broker().restart());
  await inFullFlow().then(crashDatabase);
  await afterConfirms().then(() => crashApps(0, 1));
  await afterConfirms().then(crashDatabase);

  await expect.poll(() => count('orders'), patiently).toBe(ORDERS);
  await expect.poll(() => count('warren_outbox'), patiently).toBe(0);
  // What the broker still holds, in the ladder or as dead letters, is late. What is missing after that is lost.
  const held = async () => (await nonEmptyQueues(broker())).map(describeContents);
  await expect.poll(held, { timeout: IDLE_TIMEOUT, interval: 1000, message: 'stuck or parked' }).toEqual([]);
  await expect
    .poll(async () => ({ handled: await count('handled'), held: await held() }), {
      ...patiently,
      interval: 1000,
      message: 'lost, unless the broker holds them',
    })
    .toEqual({ handled: ORDERS, held: [] });
  await Promise.all([0, 1].map(kill));

  const { rows } = await sql.query(
    `SELECT paid, releases, count(*)::int FROM orders JOIN coupons ON coupons.id = coupon
     GROUP BY 1, 2 ORDER BY 1, 2`,
  );
  expect(rows).toEqual([
    { paid: false, releases: 1, count: (ORDERS * 4) / 5 },
    { paid: true, releases: 0, count: ORDERS / 5 },
  ]);
  expect(await count('handled LEFT JOIN orders ON id = order_id WHERE id IS NULL')).toBe(0);
  expect(await count('handled')).toBe(ORDERS);
  expect(output).toContain('skipped a duplicate');
}, 1_200_000);
