import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { RabbitConsumers } from 'nestjs-warren';
import type { SqlTransaction } from 'nestjs-warren/outbox';
import { escapeIdentifier, type Pool, types } from 'pg';
import { describe, expect, it } from 'vitest';
import { queryRows } from '../../../src/postgres/transactions.js';
import { compile } from '../../support/compile.js';
import { testPrefix, unique } from '../../support/index.js';
import { usePostgres } from '../../support/postgres.js';
import { LIBRARIES } from './libraries.js';
import { usePrisma } from './prisma.js';

const { startOutbox, openPool, server } = usePostgres();
const prisma = usePrisma();

/** Text that one library or another could take for a parameter, an escape or a quote. */
const AWKWARD = String.raw`? ?? \? $1 $$ $a :a ' " \ é`;

describe.each(Object.entries({ ...LIBRARIES, Prisma: prisma.open }))('with %s', (name, open) => {
  async function start(outboxTable = 'warren_outbox', inboxTable = 'warren_inbox', pool?: Pool) {
    const own = openPool();
    await own.query(`CREATE SCHEMA ${escapeIdentifier(testPrefix())}; CREATE TABLE orders (id text)`);
    const library = await open({ url: server().url, schema: testPrefix(), pool: openPool() });
    const started = await startOutbox({
      config: { queues: { commands: { concurrency: 1, retry: { delays: [10] } }, orders: {} } },
      outbox: { pool: pool ?? library.pool ?? own, outboxTable, inboxTable },
    });
    const backlog = async () => (await own.query(`SELECT FROM ${escapeIdentifier(outboxTable)}`)).rows;
    return { ...started, library, own, backlog };
  }

  it('an order, its message and its inbox id commit together or not at all', async () => {
    const { app, inbox, outbox, rabbit, broker, library, own, backlog } = await start(
      `out ${AWKWARD}`,
      `in ${AWKWARD}`,
    );
    const outcomes: unknown[] = [];
    await app.get(RabbitConsumers).subscribe('commands', async (_payload, ctx) => {
      let outcome = 'duplicate';
      await library
        .transaction(async ({ tx, save }) => {
          if (!(await inbox.record(tx, ctx))) return;
          await save(`attempt ${ctx.attempt}`);
          const body = Buffer.from([0, 255, ctx.attempt]);
          await outbox.send(tx, 'orders', body, { delay: 1, headers: { a: [AWKWARD] } });
          if (ctx.attempt === 1) throw new Error('rolled back');
          await outbox.send(tx, 'orders', Buffer.alloc(0), { mandatory: false });
          outcome = 'committed';
        })
        .catch((error: Error) => {
          outcomes.push(error.message);
          throw error;
        });
      outcomes.push(outcome);
    });

    await rabbit.send('commands', {}, { messageId: AWKWARD });
    await expect.poll(() => outcomes).toEqual(['rolled back', 'committed']);
    await rabbit.send('commands', {}, { messageId: AWKWARD });
    await expect.poll(() => outcomes).toEqual(['rolled back', 'committed', 'duplicate']);

    expect((await own.query('SELECT id FROM orders')).rows).toEqual([{ id: 'attempt 2' }]);
    const sent = await broker.takeMany(unique('orders'), 2);
    expect(sent.toSorted((a, b) => a.content.length - b.content.length)).toMatchObject([
      { content: Buffer.alloc(0) },
      { content: Buffer.from([0, 255, 2]), headers: { a: [AWKWARD] } },
    ]);
    await expect.poll(backlog).toEqual([]);
    expect(await broker.count(unique('orders'))).toBe(0);
  });

  it.each([
    ['a larger pool', 10],
    // With no connection to spare, the tables are created through the library's own transaction.
    ['a pool of one connection', 1],
  ])('schedules, moves and cancels a message, with %s', async (_, max) => {
    const { outbox, broker, library } = await start(`out ${AWKWARD}`, 'in', openPool({ max }));
    const [moved, cancelled] = [AWKWARD, '2030-01-02T03:04:05.000Z'];
    const waiting = async () => (await outbox.scheduled()).map(({ scheduleId }) => scheduleId);
    const deliverAt = new Date(Date.now() + 86_400_000);
    await library.transaction(async ({ tx }) => {
      await outbox.send(tx, 'orders', AWKWARD, { scheduleId: moved, delay: '1h' });
      await outbox.send(tx, 'orders', 'cancelled', { scheduleId: cancelled, deliverAt });
    });
    expect(await outbox.scheduled()).toMatchObject([
      { scheduleId: moved },
      { scheduleId: cancelled, deliverAt },
    ]);

    const undone = library.transaction(async ({ tx }) => {
      await outbox.send(tx, 'orders', 'rolled back', { scheduleId: 'other', delay: 0 });
      await outbox.cancel(tx, moved);
      await outbox.reschedule(tx, cancelled, { delay: 0 });
      throw new Error('rolled back');
    });
    await expect(undone).rejects.toThrow('rolled back');
    expect(await waiting()).toEqual([moved, cancelled]);

    await library.transaction(async ({ tx }) => {
      expect([await outbox.cancel(tx, cancelled), await outbox.cancel(tx, cancelled)]).toEqual([true, false]);
      expect(await outbox.reschedule(tx, cancelled, { delay: 0 })).toBe(false);
      expect(await outbox.reschedule(tx, moved, { delay: 1 })).toBe(true);
    });
    expect((await broker.take(unique('orders'))).json).toBe(AWKWARD);
    expect(await waiting()).toEqual([]);
    expect(await broker.count(unique('orders'))).toBe(0);
  });

  it('passes text through unchanged, as a parameter and inside a statement', async () => {
    const { library } = await start();
    const texts = [AWKWARD, '', '2030-01-02T03:04:05.000Z', '007', 'true', '{"a":1}'];
    await library.transaction(async ({ tx, save }) => {
      const select = `SELECT $2::text AS a, '$1 ?' AS b, $1::text AS c, $2::text AS d -- what's $3?`;
      for (const text of texts)
        expect(await queryRows(tx, select, ['c', text])).toEqual([{ a: text, b: '$1 ?', c: 'c', d: text }]);
      expect(await queryRows(tx, `SELECT ('["a"]'::jsonb ? 'a')::text AS a`, [])).toEqual([{ a: 'true' }]);

      await save('one');
      const remove = `DELETE FROM ${escapeIdentifier(testPrefix())}.orders RETURNING id`;
      expect(await queryRows(tx, remove, [])).toEqual([{ id: 'one' }]);
      expect(await queryRows(tx, remove, [])).toEqual([]);
    });
  });

  if (name === 'TypeORM') return;

  it('names the adapter for a bare transaction, and the adapter refuses what is not a transaction', async () => {
    const { library, outbox, backlog, broker } = await start();
    const adapter = `from${name.replace('ORM', 'Orm')}`;
    const refusal = (text: string) => ({ code: 'INVALID_MESSAGE', message: expect.stringContaining(text) });

    await library.transaction(async ({ bare }) => {
      for (const tx of [bare, library.client] as SqlTransaction[])
        await expect(outbox.send(tx, 'orders', 1)).rejects.toMatchObject(refusal(`pass ${adapter}(`));
    });
    for (const notOne of [library.client, undefined]) {
      await expect(outbox.send(library.adapt!(notOne as never), 'orders', 1)).rejects.toMatchObject(
        refusal(`${adapter} needs an open transaction`),
      );
    }

    expect(await backlog()).toEqual([]);
    expect(await broker.count(unique('orders'))).toBe(0);
  });
});

it("the adapters' types accept the libraries' transactions", () => {
  const fromPrismaClient = `
    import { fromPrisma } from 'nestjs-warren/outbox';
    import type { PrismaClient } from ${JSON.stringify(prisma.clientPath())};
    declare const prisma: PrismaClient;
    await prisma.$transaction(async (tx) => fromPrisma(tx));
    await prisma.$extends({}).$transaction(async (tx) => fromPrisma(tx));
    // @ts-expect-error
    fromPrisma(prisma.orders);`;
  const others = readFileSync(join(import.meta.dirname, 'libraries.ts'), 'utf8');
  expect(compile({ 'prisma.ts': fromPrismaClient, 'others.ts': others })).toEqual([]);
}, 180_000);

it("is not misled by an app's own parsers for big numbers and JSON", async () => {
  const { INT8, NUMERIC, JSON } = types.builtins;
  const getTypeParser = (oid: number) =>
    [INT8, NUMERIC, JSON].includes(oid) ? () => 'garbled' : types.getTypeParser(oid);
  const { commit, broker, rows, status } = await startOutbox({
    outbox: { pool: openPool({ types: { getTypeParser } }) },
  });
  await commit('orders', 1);
  await commit(unique('missing'), 2);
  expect((await broker.take(unique('orders'))).json).toBe(1);
  await expect.poll(rows).toHaveLength(1);
  await expect.poll(status).toMatchObject({ backlog: 1, refused: 1 });
});
