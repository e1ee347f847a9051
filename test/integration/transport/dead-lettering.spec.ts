import { expect, it } from 'vitest';
import type { QueueConfig } from 'nestjs-warren';
import { unique } from '../../support/index.js';
import { onBothBrokers, payloadsOf } from './both-brokers.js';

const withGraveyard = (q: QueueConfig) => ({
  exchanges: { dlx: { type: 'topic' } },
  queues: {
    q: { deadLetter: { exchange: 'dlx', routingKey: 'died' }, ...q },
    dead: { bindings: [{ exchange: 'dlx', routingKey: '#' }] },
  },
});

onBothBrokers('dead-lettering', (setStage) => {
  it.each(['classic', 'quorum'] as const)('notes on a message that a %s queue rejected it', async (type) => {
    const app = await (await setStage()).connect(withGraveyard({ type }));
    await app.send('q', [1], { expiration: '1h' });
    await app.take('q', 1, (delivery) => delivery.reject());

    const [dead] = await app.take('dead', 1);
    expect(dead).toMatchObject({ exchange: unique('dlx'), routingKey: 'died', redelivered: false });
    expect(dead!.properties.expiration).toBeUndefined();
    expect(dead!.properties.headers).toMatchObject({
      'x-first-death-queue': unique('q'),
      'x-first-death-reason': 'rejected',
      'x-first-death-exchange': '',
    });
    expect(dead!.properties.headers['x-death']).toEqual([
      {
        count: 1,
        reason: 'rejected',
        queue: unique('q'),
        time: { '!': 'timestamp', value: expect.any(Number) },
        exchange: '',
        'routing-keys': [unique('q')],
        'original-expiration': '3600000',
      },
    ]);
  });

  it.each(['classic', 'quorum'] as const)(
    'expires a message of a %s queue, and never early',
    async (type) => {
      const stage = await setStage();
      const app = await stage.connect(withGraveyard({ type, messageTtl: 150 }));
      const sentAt = stage.now();
      await app.send('q', [1]);

      const [dead] = await app.take('dead', 1);
      expect(stage.now() - sentAt).toBeGreaterThanOrEqual(150);
      expect(dead!.properties.headers['x-first-death-reason']).toBe('expired');
    },
  );

  it('lets a short expiration wait behind a long one, but never delivers it', async () => {
    const app = await (await setStage()).connect(withGraveyard({}));
    await app.send('q', ['long'], { expiration: '1h' });
    await app.send('q', ['short'], { expiration: 1 });
    await app.send('dead', ['time has passed'], { delay: 50 });
    await app.take('dead', 1);

    await app.holds('q', 2);
    const consumer = await app.consume('q');
    expect(payloadsOf(await app.take('dead', 1))).toEqual(['short']);
    expect(payloadsOf(await consumer.got(1))).toEqual(['long']);
  });

  it('delivers under a TTL of 0 only to a consumer that is ready', async () => {
    const app = await (await setStage()).connect(withGraveyard({ messageTtl: 0 }));
    const consumer = await app.consume('q', { prefetch: 1 });
    await app.send('q', [1, 2]);

    expect(payloadsOf(await consumer.got(1))).toEqual([1]);
    expect(payloadsOf(await app.take('dead', 1))).toEqual([2]);
  });

  it.each([
    [{ maxLength: 2 }, 'confirmed', [2, 3], [1]],
    [{ maxLengthBytes: 2 }, 'confirmed', [2, 3], [1]],
    [{ maxLength: 2, type: 'quorum' }, 'confirmed', [2, 3], [1]],
    [{ maxLength: 2, overflow: 'reject-publish' }, 'REFUSED', [1, 2], []],
    [{ maxLength: 2, overflow: 'reject-publish-dlx' }, 'REFUSED', [1, 2], [3]],
  ] as const)('keeps to the limit %j', async (limit, last, kept, dead) => {
    const app = await (await setStage()).connect(withGraveyard(limit));

    expect(await app.send('q', [1, 2, 3])).toEqual(['confirmed', 'confirmed', last]);
    expect(payloadsOf(await app.take('q', 2))).toEqual(kept);
    const letters = await app.take('dead', dead.length);
    expect(payloadsOf(letters)).toEqual(dead);
    for (const { properties } of letters) expect(properties.headers['x-first-death-reason']).toBe('maxlen');
  });

  it('lets a quorum queue go past its limit before it refuses', async () => {
    const app = await (
      await setStage()
    ).connect(withGraveyard({ type: 'quorum', maxLength: 2, overflow: 'reject-publish' }));

    expect(await app.send('q', [1, 2, 3])).toEqual(['confirmed', 'confirmed', 'confirmed']);
    expect(await app.send('q', [4, 5, 6])).toContain('REFUSED');
  });

  it('counts the returns to a quorum queue, and dead-letters past deliveryLimit', async () => {
    const app = await (await setStage()).connect(withGraveyard({ type: 'quorum', deliveryLimit: 2 }));
    await app.send('q', [1]);
    const consumer = await app.consume('q');
    for (const count of [1, 2, 3]) (await consumer.got(count)).at(-1)!.requeue();

    const [dead] = await app.take('dead', 1);
    expect(consumer.deliveries.map(({ properties }) => properties.headers['x-delivery-count'] ?? 0)).toEqual([
      0, 1, 2,
    ]);
    expect(dead!.properties.headers['x-first-death-reason']).toBe('delivery_limit');
  });

  it('counts the laps of a cycle with a rejection in it', async () => {
    const app = await (
      await setStage()
    ).connect({
      queues: {
        work: { deadLetter: { exchange: '', routingKey: unique('wait') } },
        wait: { messageTtl: 1, deadLetter: { exchange: '', routingKey: unique('work') } },
      },
    });
    await app.send('work', [1]);
    const consumer = await app.consume('work');
    for (const count of [1, 2]) (await consumer.got(count)).at(-1)!.reject();

    expect((await consumer.got(3))[2]!.properties.headers['x-death']).toMatchObject([
      { queue: unique('wait'), reason: 'expired', count: 2 },
      { queue: unique('work'), reason: 'rejected', count: 2 },
    ]);
  });

  it('drops a message from a cycle without a rejection', async () => {
    const app = await (
      await setStage()
    ).connect(withGraveyard({ messageTtl: 1, bindings: [{ exchange: 'dlx', routingKey: '#' }] }));
    await app.send('q', [1]);
    await app.send('dead', ['time has passed'], { delay: 100 });

    expect(new Set(payloadsOf(await app.take('dead', 2)))).toEqual(new Set([1, 'time has passed']));
    await app.holds('q', 0);
  });
});
