import { expect, it } from 'vitest';
import { describeContents, nonEmptyQueues } from '../../../tools/broker/queue-contents.js';
import { eventually, startApp } from '../../support/index.js';
import { deadLettersRetryAfter, ownBroker } from '../../support/own-broker.js';
import { range, usePostgres } from '../../support/postgres.js';
import { IDLE_TIMEOUT } from '../chaos/late-messages.js';
import { runProgram } from '../programs/run.js';

const broker = ownBroker(() => ({ erlangFlags: deadLettersRetryAfter(2000) }));
const { server: database, openPool } = usePostgres();

const ORDERS = Number(process.env.SAGA_ORDERS ?? 1000);
const PRODUCTS = 20;
const PAYS = ['first', 'at once', 'at the timeout', 'at the timeout', 'late', 'never', 'never'];
const patiently = { timeout: 600_000, interval: 200 };

/** The first product is soon sold out, and the others never are. */
const TABLES = `
  CREATE TABLE stock AS SELECT product, count, count AS at_first
    FROM generate_series(0, ${PRODUCTS - 1}) AS product, least(5 + product * ${ORDERS}) AS count;
  CREATE TABLE endings (id int, product int, quantity int, pays text, outcome text, early_by float8);
  CREATE TABLE refunds (id int)`;

const queue = { type: 'quorum', concurrency: 4, retry: { delays: Array<number>(600).fill(1000) } } as const;
const config = () => ({
  connection: { url: broker().url },
  exchanges: { shop: {} },
  queues: { orders: { ...queue, bindings: [{ exchange: 'shop', routingKey: 'order.*' }] }, refunds: queue },
});

async function startInstance() {
  const instance = runProgram(['saga-shop', database().url], config());
  await instance.prints(/ready/);
  return instance;
}

it(`ends each of ${ORDERS} orders once, and keeps the stock right, while the apps, the broker and the database crash`, async () => {
  const pool = openPool({ options: '' }).on('error', () => {});
  const count = async (from: string) => (await pool.query(`SELECT count(*)::int FROM ${from}`)).rows[0].count;
  await pool.query(TABLES);
  const { rabbit } = await startApp({ config: config() });
  const instances = await Promise.all(range(3).map(startInstance));

  const send = (key: string, payload: object, messageId: string) =>
    eventually(() => rabbit.publish('shop', key, payload, { messageId }), patiently.timeout);
  async function order(id: number) {
    const pays = PAYS[id % PAYS.length];
    const placed = { id, product: id % PRODUCTS, quantity: 1 + (id % 3), pays };
    const place = (copy = '') => send('order.placed', placed, `place ${id}${copy}`);
    const pay = () => send('order.paid', { id }, `pay ${id}`);
    if (pays === 'first') await pay();
    // Some starts collide: with a duplicate, or with a second start that has its own id.
    await Promise.all([place(), id % 5 === 0 && place(), id % 5 === 1 && place(' again')]);
    if (pays === 'at once') await Promise.all([pay(), id % 2 === 0 && pay()]);
  }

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
  ];

  const share = ORDERS / faults.length;
  for (const [round, fault] of faults.entries()) {
    const ids = range(share)
      .map((index) => round * share + index)
      .values();
    const sent = Promise.all(
      range(20).map(async () => {
        for (const id of ids) await order(id);
      }),
    );
    // The fault comes while this round's orders are starting and ending.
    await expect
      .poll(() => count(`endings WHERE id >= ${round * share}`), patiently)
      .toBeGreaterThan(share / 20);
    await Promise.all([fault(), sent]);
  }

  await expect.poll(() => count('warren_outbox_sagas WHERE outcome IS NOT NULL'), patiently).toBe(ORDERS);
  const refundable = "endings WHERE pays <> 'never' AND outcome <> 'paid'";
  await expect.poll(() => count(`${refundable} AND id NOT IN (TABLE refunds)`), patiently).toBe(0);
  await expect
    .poll(() => count('warren_outbox_schedules FULL JOIN warren_outbox ON false'), patiently)
    .toBe(0);
  const held = async () => (await nonEmptyQueues(broker())).map(describeContents);
  await expect.poll(held, { timeout: IDLE_TIMEOUT, interval: 1000, message: 'stuck or parked' }).toEqual([]);
  await Promise.all(range(3).map(kill));

  expect({
    endings: await count('endings'),
    orders: await count('(SELECT DISTINCT id FROM endings) AS ids'),
    refunds: await count('refunds'),
    otherOutcome: await count(
      'endings JOIN warren_outbox_sagas s ON key = id::text AND s.outcome <> endings.outcome',
    ),
    paidWithoutPayment: await count("endings WHERE outcome = 'paid' AND pays IN ('never', 'late')"),
    earlyTimeouts: await count("endings WHERE outcome = 'expired' AND early_by > 0"),
    wrongStock: await count(`stock WHERE at_first - count <> (
      SELECT coalesce(sum(quantity), 0) FROM endings WHERE outcome = 'paid' AND product = stock.product)`),
  }).toEqual({
    endings: ORDERS,
    orders: ORDERS,
    refunds: await count(refundable),
    otherOutcome: 0,
    paidWithoutPayment: 0,
    earlyTimeouts: 0,
    wrongStock: 0,
  });
  const { rows } = await pool.query(
    "SELECT outcome, count(*)::int FROM endings WHERE pays = 'at the timeout' GROUP BY 1 ORDER BY 1",
  );
  if (process.env.SAGA_ORDERS) console.log('Orders that were paid at the timeout:', rows);
  expect(rows.map(({ outcome }) => outcome)).toEqual(['expired', 'paid', 'sold out']);
}, 1_800_000);
