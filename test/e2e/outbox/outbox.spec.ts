import { defineMessage, RabbitConsumers, type PublishMiddleware, type PublishOptions } from 'nestjs-warren';
import { openTelemetry } from 'nestjs-warren/otel';
import { describe, expect, it } from 'vitest';
import { z } from 'zod';
import { inSpan, startSdk } from '../../support/otel-sdk.js';
import { declared, testPrefix, unique } from '../../support/index.js';
import { transaction, usePostgres } from '../../support/postgres.js';

const { startOutbox, openPool } = usePostgres();

const config = {
  exchanges: { shop: {} },
  queues: { orders: { bindings: [{ exchange: 'shop', routingKey: 'order.#' }] } },
};

describe('a message in a transaction', () => {
  it('is sent after the commit and not before, and its row then goes', async () => {
    const { outbox, pool, broker, commit, rows } = await startOutbox({ config });

    const { messageId } = await transaction(pool, async (tx) => {
      const written = await outbox.publish(tx, 'shop', 'order.placed', { id: 1 });
      await commit('orders', 'written later');
      expect((await broker.take(unique('orders'))).json).toBe('written later');
      return written;
    });

    expect(await broker.take(unique('orders'))).toMatchObject({
      json: { id: 1 },
      fields: { exchange: unique('shop'), routingKey: 'order.placed' },
      properties: { messageId, deliveryMode: 2, contentType: 'application/json' },
    });
    await expect.poll(rows).toEqual([]);
  });

  it('is never sent after a rollback', async () => {
    const { outbox, pool, broker, commit, rows } = await startOutbox();
    await transaction(pool, (tx) => outbox.send(tx, 'orders', 'rolled back'), 'ROLLBACK');
    await commit('orders', 'committed');

    await expect.poll(rows).toEqual([]);
    expect((await broker.take(unique('orders'))).json).toBe('committed');
    expect(await broker.count(unique('orders'))).toBe(0);
  });

  it('is sent when the work of transaction() resolves, and not when it throws', async () => {
    const { outbox, broker, pool } = await startOutbox({ outbox: { pool: openPool({ max: 1 }) } });
    const failing = outbox.transaction(async (tx) => {
      await outbox.send(tx, 'orders', 'thrown away');
      throw new Error('Out of stock');
    });
    await expect(failing).rejects.toThrow('Out of stock');
    expect(pool.totalCount).toBe(1);

    const { messageId } = await outbox.transaction((tx) => outbox.send(tx, 'orders', 'kept'));
    expect(await broker.take(unique('orders'))).toMatchObject({ json: 'kept', properties: { messageId } });
  });

  it.each<[string, unknown, PublishOptions]>([
    [
      'every option',
      { a: 1 },
      { priority: 3, correlationId: 'c', type: 't', expiration: '1h', persistent: false },
    ],
    ['bytes', Buffer.from([0, 255, 39, 92]), {}],
    ['no payload', undefined, {}],
    ['text that looks like SQL', "'); DROP TABLE warren_outbox; -- $1 \0", { contentType: 'text/plain' }],
    [
      'every kind of header',
      1,
      {
        correlationId: 'nul \0',
        headers: {
          bytes: Buffer.from([0, 200]),
          list: [1.5, null, true, [Buffer.from('x')]],
          date: new Date(0),
          long: 2n ** 40n,
          text: 'nul \0, half \ud800, 🐇',
          $base64: 'eA==',
          nested: { $base64: 'eA==', $$: { '!': 'no type', value: 1 } },
        },
      },
    ],
  ])('arrives as a direct publish does, with %s', async (_, payload, given) => {
    const { outbox, pool, broker, rabbit } = await startOutbox({ config });
    const options = { ...given, messageId: 'the same' };
    await rabbit.publish('shop', "order.it's", payload, options);
    await transaction(pool, (tx) => outbox.publish(tx, 'shop', "order.it's", payload, options));

    const [direct, relayed] = await broker.takeMany(unique('orders'), 2);
    expect(relayed!.content).toEqual(direct!.content);
    expect(relayed!.fields.routingKey).toBe("order.it's");
    expect(relayed!.properties).toEqual({ ...direct!.properties, timestamp: expect.any(Number) });
  });

  it('is dropped without a report when it is not mandatory and no queue takes it', async () => {
    const { outbox, pool, rows, events } = await startOutbox({ config });
    await transaction(pool, (tx) => outbox.publish(tx, 'shop', 'nobody', 1, { mandatory: false }));
    await expect.poll(rows).toEqual([]);
    expect(events).toEqual([]);
  });

  it('passes the middleware once, when it is written', async () => {
    let calls = 0;
    const stamp: PublishMiddleware = (message, next) => {
      message.properties.headers.call = ++calls;
      return next();
    };
    const { broker, commit } = await startOutbox({ middleware: { publish: [stamp] } });
    await commit('orders', 1);
    expect((await broker.take(unique('orders'))).headers).toEqual({ call: 1 });
    expect(calls).toBe(1);
  });

  it("keeps its writer's trace, whichever instance relays it", async () => {
    const sdk = startSdk();
    const writer = await startOutbox({ middleware: openTelemetry(), outbox: { relay: false } });
    await writer.app.get(RabbitConsumers).subscribe('orders', () => {});
    await inSpan('checkout', () => writer.commit('orders', 1));
    await startOutbox();

    const [[checkout], [handled]] = await Promise.all([sdk.spans('checkout'), sdk.spans('process')]);
    expect(handled!.spanContext().traceId).toBe(checkout!.spanContext().traceId);
  });

  it("goes to a contract's address, and must pass its schema", async () => {
    const placed = defineMessage({
      exchange: 'shop',
      routingKey: 'order.placed',
      schema: z.object({ id: z.int() }),
    });
    const { outbox, pool, broker } = await startOutbox({ config });
    await transaction(pool, async (tx) => {
      // @ts-expect-error The id is a number.
      await expect(outbox.publish(tx, placed, { id: 'one' })).rejects.toMatchObject({
        code: 'INVALID_MESSAGE',
      });
      await outbox.publish(tx, placed, { id: 2 }, { type: 'placed' });
    });
    expect(await broker.take(unique('orders'))).toMatchObject({
      json: { id: 2 },
      fields: { routingKey: 'order.placed' },
      properties: { type: 'placed' },
    });
  });
});

describe('a write that cannot be made', () => {
  it('is refused before it reaches the database, so the transaction goes on', async () => {
    const limited = { ...config, limits: { messageBytes: 2048 } };
    const { outbox, pool, rows } = await startOutbox({ config: limited, outbox: { relay: false } });
    await transaction(pool, async (tx) => {
      for (const write of [
        () => outbox.send(tx, 'orders', 1n),
        () => outbox.send(tx, 'orders', 'x'.repeat(2048)),
        () => outbox.send(tx, 'orders', 1, { headers: { bad: NaN } }),
        () => outbox.send(tx, 'orders', 1, { delay: 'soon' }),
        () => outbox.publish(tx, 'shop', 'order.\0', 1),
        () => outbox.publish('shop' as never, 'order.placed', 'forgot the transaction', {}),
      ]) {
        await expect(write(), String(write)).rejects.toMatchObject({ code: 'INVALID_MESSAGE' });
      }
      await expect(outbox.send(tx, 'orders', 1, { signal: AbortSignal.abort() })).rejects.toMatchObject({
        code: 'ABORTED',
        written: false,
      });
      await outbox.send(tx, 'orders', 'good');
    });
    expect((await rows()).map(({ body }) => String(body))).toEqual(['"good"']);
  });

  it("fails with the database's own error", async () => {
    const { outbox, pool } = await startOutbox();
    const readOnly = transaction(pool, async (tx) => {
      await tx.query('SET TRANSACTION READ ONLY');
      await outbox.send(tx, 'orders', 1);
    });
    await expect(readOnly).rejects.toMatchObject({ code: '25006' });
  });

  it('settles at its deadline, or by its signal, while the table is locked', async () => {
    const { outbox, pool } = await startOutbox();
    await transaction(pool, async (locker) => {
      await locker.query('LOCK warren_outbox');
      const blocked = openPool();
      await expect(outbox.send(blocked, 'orders', 1, { timeout: 50 })).rejects.toMatchObject({
        code: 'UNCONFIRMED',
        message: expect.stringContaining('Roll the transaction back'),
      });
      await expect(
        outbox.send(blocked, 'orders', 1, { signal: AbortSignal.timeout(50) }),
      ).rejects.toMatchObject({
        code: 'ABORTED',
        written: true,
      });
    });
  });
});

describe('a delay', () => {
  it('is never cut short, and is spent in the broker', async () => {
    const { outbox, pool, broker, rows, close } = await startOutbox({ config });
    const before = Date.now();
    await transaction(pool, (tx) => outbox.publish(tx, 'shop', 'order.late', 1, { delay: '1s' }));
    await expect.poll(rows).toEqual([]);
    await close();

    expect((await broker.take(unique('orders'))).fields.routingKey).toBe('order.late');
    expect(Date.now() - before).toBeGreaterThanOrEqual(1000);
  });

  it('counts from the write, however late the relay comes', async () => {
    const { outbox, pool, broker, rows } = await startOutbox({ outbox: { relay: false } });
    const deliverAt = Date.now() + 9 * 3_600_000;
    await transaction(pool, async (tx) => {
      await outbox.send(tx, 'orders', 'overdue', { delay: '1h' });
      await outbox.send(tx, 'orders', 'seven hours left', { deliverAt });
      await tx.query("UPDATE warren_outbox SET deliver_at = deliver_at - interval '2 hours'");
    });

    await startOutbox();

    await expect.poll(rows).toEqual([]);
    expect((await broker.take(unique('orders'))).json).toBe('overdue');
    const waiting = await broker.take(`${testPrefix()}.delay.v1.wait.20000000`);
    expect(waiting.json).toBe('seven hours left');
    expect(declared().queues).toContain(`${testPrefix()}.delay.v1.wait.5000000`);
  });
});
