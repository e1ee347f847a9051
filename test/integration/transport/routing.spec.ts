import { expect, it } from 'vitest';
import { unique } from '../../support/index.js';
import { onBothBrokers, outcomeOf, payloadsOf } from './both-brokers.js';

onBothBrokers('routing', (setStage) => {
  it('matches topic patterns word by word', async () => {
    const patterns = { star: 'a.*', hash: 'a.#', middle: '#.b.#', literal: 'a#', all: '#' };
    const app = await (
      await setStage()
    ).connect({
      exchanges: { x: { type: 'topic' } },
      queues: Object.fromEntries(
        Object.entries(patterns).map(([key, routingKey]) => [
          key,
          { bindings: [{ exchange: 'x', routingKey }] },
        ]),
      ),
    });
    const keys = ['a', 'a.b', 'a.b.c', 'a.', 'a#', 'ab', ''];
    for (const key of keys) await app.publish('x', key, key);

    expect(payloadsOf(await app.take('star', 2))).toEqual(['a.b', 'a.']);
    expect(payloadsOf(await app.take('hash', 4))).toEqual(['a', 'a.b', 'a.b.c', 'a.']);
    expect(payloadsOf(await app.take('middle', 2))).toEqual(['a.b', 'a.b.c']);
    expect(payloadsOf(await app.take('literal', 1))).toEqual(['a#']);
    expect(payloadsOf(await app.take('all', 7))).toEqual(keys);
  });

  it('matches headers by value and type, on all or on any', async () => {
    const headers = { size: 1, 'x-colour': 'red' };
    const app = await (
      await setStage()
    ).connect({
      exchanges: { x: { type: 'headers' } },
      queues: {
        all: { bindings: [{ exchange: 'x', headers }] },
        any: { bindings: [{ exchange: 'x', headers, match: 'any' }] },
      },
    });
    await app.publish('x', '', 'both', { headers });
    await app.publish('x', '', 'one', { headers: { size: 1 } });

    expect(await app.publish('x', '', 'text', { headers: { size: '1' } })).toBe('UNROUTABLE');
    expect(payloadsOf(await app.take('all', 1))).toEqual(['both']);
    expect(payloadsOf(await app.take('any', 2))).toEqual(['both', 'one']);
  });

  it('gives a queue one copy, however many exchanges lead to it, even in a ring', async () => {
    const app = await (
      await setStage()
    ).connect({
      exchanges: {
        a: { type: 'fanout', bindings: [{ exchange: 'b', routingKey: 'k' }] },
        b: { type: 'direct', bindings: [{ exchange: 'a' }] },
      },
      queues: { q: { bindings: [{ exchange: 'a' }, { exchange: 'b', routingKey: 'k' }] } },
    });
    await app.publish('a', 'k', 1);

    expect(await app.take('q', 1)).toMatchObject([{ exchange: unique('a'), routingKey: 'k' }]);
  });

  it('uses the alternate exchange only where no binding matches, and returns what that cannot route', async () => {
    const app = await (
      await setStage()
    ).connect({
      exchanges: {
        x: { type: 'direct', alternateExchange: 'other' },
        other: { type: 'topic' },
        deadEnd: { type: 'fanout', bindings: [{ exchange: 'x', routingKey: 'spare.lost' }] },
      },
      queues: { spare: { bindings: [{ exchange: 'other', routingKey: 'spare.*' }] } },
    });

    expect(await app.publish('x', 'spare.1', 1)).toBe('confirmed');
    expect(await app.publish('x', 'spare.lost', 2)).toBe('UNROUTABLE');
    expect(await app.publish('x', 'nothing', 3)).toBe('UNROUTABLE');
    expect(await app.publish('x', 'nothing', 4, { mandatory: false })).toBe('confirmed');
    expect(payloadsOf(await app.take('spare', 1))).toEqual([1]);
  });

  it('routes by CC and BCC too, and shows only CC', async () => {
    const app = await (await setStage()).connect({ queues: { a: {}, b: {}, c: {} } });
    await app.send('a', [1], { headers: { CC: [unique('b')], BCC: [unique('c')] } });

    for (const queue of ['a', 'b', 'c']) {
      const [delivery] = await app.take(queue, 1);
      expect(delivery!.routingKey).toBe(unique('a'));
      expect(delivery!.properties.headers).toEqual({ CC: [unique('b')] });
    }
  });

  it('refuses a missing or an internal exchange, and returns a message for a missing queue', async () => {
    const app = await (
      await setStage()
    ).connect({ exchanges: { inner: { internal: true } }, queues: { q: {} } });

    await expect(app.runtime.publisher.publish(unique('missing'), 'k', 1)).rejects.toMatchObject({
      code: 'REFUSED',
      message: expect.stringContaining(`NOT_FOUND - no exchange '${unique('missing')}'`),
    });
    expect(await app.publish('inner', 'k', 1)).toBe('REFUSED');
    expect(await app.send('missing', [1])).toEqual(['UNROUTABLE']);
    expect(await app.send('missing', [1], { delay: 10 })).toEqual(['UNROUTABLE']);
    expect(await app.publish(unique('missing'), 'k', 1, { delay: 10 })).toBe('REFUSED');
    expect(await app.send('q', [1])).toEqual(['confirmed']);
  });

  it('delivers the properties and headers as they were when published', async () => {
    const app = await (await setStage()).connect({ queues: { q: {} } });
    const headers = () => ({
      n: 1.5,
      no: null,
      list: [1, 'a'],
      bytes: Buffer.from('b'),
      table: { deep: true },
    });
    const content = Buffer.from('abc');
    const properties = { messageId: 'm', correlationId: 'c', type: 't', priority: 3 };
    await app.send('q', [content], { ...properties, headers: headers(), expiration: '1h' });
    content.fill(0);

    const [delivery] = await app.take('q', 1);
    expect(delivery!.content.toString()).toBe('abc');
    expect(delivery!.properties).toEqual({
      ...properties,
      headers: headers(),
      contentType: 'application/octet-stream',
      deliveryMode: 2,
      expiration: '3600000',
      timestamp: expect.any(Number),
    });
  });

  it('commits a transaction whole, unless only a queue objects', async () => {
    const app = await (
      await setStage()
    ).connect({
      queues: { q: {}, full: { maxLength: 1, overflow: 'reject-publish' } },
    });
    await app.send('full', [0]);
    const commit = (payload: string, exchange: string, routingKey: string) =>
      outcomeOf(
        app.runtime.transaction(async (tx) => {
          await tx.publish('', 'q', payload);
          await tx.publish(exchange, routingKey, payload);
        }),
      );

    expect(await commit('twice', '', 'q')).toBe('confirmed');
    expect(await commit('never', unique('missing'), 'k')).toBe('REFUSED');
    expect(await commit('returned', '', unique('missing'))).toBe('UNROUTABLE');
    expect(await commit('partial', '', 'full')).toBe('REFUSED');
    expect(payloadsOf(await app.take('q', 4))).toEqual(['twice', 'twice', 'returned', 'partial']);
  });
});
