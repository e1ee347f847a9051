import { describe, expect, it } from 'vitest';
import { unique } from '../../support/index.js';
import { failureOf, upTo } from '../../support/failure.js';
import { startShop } from './orders-app.js';

describe('a confirmed message', () => {
  it('is plain, persistent JSON with an id, and is in its queue when the call resolves', async () => {
    const { rabbit, broker } = await startShop();
    const before = Math.floor(Date.now() / 1000);

    const { messageId } = await rabbit.publish('events', 'order.created', { id: 7, name: 'Zoë' });

    const message = await broker.get(unique('orders'));
    expect(messageId).toMatch(/^[\da-f-]{36}$/);
    expect(message).toMatchObject({
      text: '{"id":7,"name":"Zoë"}',
      fields: { exchange: unique('events'), routingKey: 'order.created' },
      properties: { messageId, deliveryMode: 2, contentType: 'application/json' },
    });
    expect(message?.headers).toEqual({});
    expect(message?.properties.timestamp).toBeGreaterThanOrEqual(before);
  });

  it('carries every option', async () => {
    const { rabbit, broker } = await startShop();
    const properties = { messageId: 'm-1', correlationId: 'c-1', type: 'order', priority: 255 };
    const headers = { at: new Date(0), absent: undefined, raw: Buffer.from([1]), deep: [{ a: null }] };

    await rabbit.send('orders', 1, { ...properties, headers, expiration: '1h', persistent: false });

    const message = await broker.take(unique('orders'));
    expect(message.properties).toMatchObject({ ...properties, expiration: '3600000', deliveryMode: 1 });
    expect(message.headers).toEqual({ at: '1970-01-01T00:00:00.000Z', raw: headers.raw, deep: headers.deep });
  });

  it('does not inherit the delivery history of a message whose headers it reuses', async () => {
    const { rabbit, broker } = await startShop();
    const past = { 'x-warren-attempts': 3, 'x-death': [{ count: 1 }], 'x-delivery-count': 9 };

    await rabbit.send('orders', 1, { headers: { ...past, 'x-tenant': 'a' } });

    expect((await broker.take(unique('orders'))).headers).toEqual({ 'x-tenant': 'a' });
  });

  it('can go to a queue or an exchange that the configuration does not know', async () => {
    const { rabbit, broker } = await startShop();
    const channel = await broker.channel();
    await channel.assertExchange(unique('theirs'), 'fanout');
    await channel.assertQueue(unique('inbox'));
    await channel.bindQueue(unique('inbox'), unique('theirs'), '');

    await rabbit.publish(unique('theirs'), '', 1);
    await rabbit.send(unique('inbox'), 2);

    expect(await broker.count(unique('inbox'))).toBe(2);
  });

  it('keeps the order of the calls, awaited or not', async () => {
    const { rabbit, received } = await startShop();

    await Promise.all(
      upTo(200).map((n) => (n % 2 ? rabbit.send('orders', n) : rabbit.publish('events', 'order.paid', n))),
    );

    expect(await received()).toEqual(upTo(200));
  });
});

describe('a message that the broker does not accept', () => {
  it('fails alone, with its reason, while every other message arrives once and in order', async () => {
    const { rabbit, received } = await startShop({ exchanges: { inner: { internal: true } } });
    const bad = [
      () => rabbit.publish('events', 'invoice.sent', 0),
      () => rabbit.send(unique('absent'), 0),
      () => rabbit.publish(unique('absent'), 'key', 0),
      () => rabbit.publish('inner', 'key', 0),
      () => rabbit.send('full', 0),
    ];

    const calls = bad.flatMap((call, n) => [rabbit.send('orders', n), failureOf(call())]);
    const failures = (await Promise.all(calls)).filter((outcome) => outcome instanceof Error);

    expect(failures.map(({ code, message }) => `${code} ${message}`)).toEqual([
      expect.stringMatching(/^UNROUTABLE .*events" with key "invoice.sent".*Add a binding/),
      expect.stringMatching(/^UNROUTABLE .*queue ".*absent".*Declare the queue/),
      expect.stringMatching(/^REFUSED .*no exchange '.*absent'.*Declare the exchange/),
      expect.stringMatching(/^REFUSED .*internal exchange/),
      expect.stringMatching(/^REFUSED .*queue ".*full".*it is full/),
    ]);
    expect(await received()).toEqual(upTo(5));
  });

  it('is told apart from a routable one with the same id and body', async () => {
    const { rabbit } = await startShop({
      exchanges: { regions: { type: 'headers' } },
      queues: { eu: { bindings: [{ exchange: 'regions', headers: { region: 'eu' } }] } },
    });

    const outcomes = await Promise.allSettled(
      ['eu', 'us', 'eu', 'us'].map((region) =>
        rabbit.publish('regions', '', 1, { messageId: 'same', headers: { region } }),
      ),
    );

    expect(outcomes.map(({ status }) => status)).toEqual(['fulfilled', 'rejected', 'fulfilled', 'rejected']);
  });

  it('is dropped silently only with mandatory: false', async () => {
    const { rabbit, received } = await startShop();

    await rabbit.publish('events', 'invoice.sent', 1, { mandatory: false });

    expect(await received()).toEqual([]);
  });

  it('is refused when its exchange was deleted after use, and no other message is lost', async () => {
    const { rabbit, broker, received } = await startShop();
    await rabbit.publish('events', 'order.paid', 0);
    await broker.deleteExchange(unique('events'));

    const [, failure] = await Promise.all([
      rabbit.send('orders', 1),
      failureOf(rabbit.publish('events', 'order.paid', 'lost')),
      rabbit.send('orders', 2),
    ]);

    expect(failure.code).toBe('REFUSED');
    expect([...new Set(await received())]).toEqual([0, 1, 2]);
  });
});

describe('publishBatch', () => {
  const order = (payload: unknown) => ({ exchange: 'events', routingKey: 'order.paid', payload });

  it('resolves to the id of each message, in order', async () => {
    const { rabbit, received } = await startShop();

    const results = await rabbit.publishBatch(upTo(50).map((n) => ({ ...order(n), messageId: `m${n}` })));

    expect(results).toEqual(upTo(50).map((n) => ({ messageId: `m${n}` })));
    expect(await received()).toEqual(upTo(50));
    expect(await rabbit.publishBatch([])).toEqual([]);
  });

  it('sends what it can, and gives the outcome of each message when some fail', async () => {
    const { rabbit, received } = await startShop();
    const batch = [order(1), order(2n), { ...order(3), routingKey: 'none' }, null as never, order(5)];

    const failure = await failureOf(rabbit.publishBatch(batch));

    expect(failure).toMatchObject({
      code: 'BATCH_FAILED',
      message: expect.stringMatching(/^3 of 5 messages failed.*BigInt/),
      results: [
        { status: 'confirmed', messageId: expect.any(String) },
        { status: 'failed', error: { code: 'INVALID_MESSAGE' } },
        { status: 'failed', error: { code: 'UNROUTABLE' } },
        { status: 'failed', error: { code: 'INVALID_MESSAGE' } },
        { status: 'confirmed' },
      ],
    });
    expect(await received()).toEqual([1, 5]);
  });
});
