import { RpcError } from 'nestjs-warren';
import { firstValueFrom, of, toArray } from 'rxjs';
import { expect, it } from 'vitest';
import { unique } from '../../support/index.js';
import { onBothBrokers, outcomeOf, payloadsOf } from './both-brokers.js';

onBothBrokers('the module', (setStage) => {
  it('delays a message without holding up a shorter delay, and keeps its address', async () => {
    const stage = await setStage();
    const app = await stage.connect({
      exchanges: { x: {} },
      queues: { q: { bindings: [{ exchange: 'x', routingKey: 'k.*' }] } },
    });
    const seen: object[] = [];
    const sentAt = stage.now();
    await app.handle('q', (payload, { exchange, routingKey }) =>
      seen.push({ payload, exchange, routingKey, early: stage.now() - sentAt < payload }),
    );
    await app.publish('x', 'k.1', 3_600_000, { delay: 3_600_000 });
    await app.publish('x', 'k.2', 120, { delay: 120 });

    await stage.until(() =>
      expect(seen).toEqual([{ payload: 120, exchange: unique('x'), routingKey: 'k.2', early: false }]),
    );
  });

  it('retries a failure, and then parks it with its cause', async () => {
    const stage = await setStage();
    const app = await stage.connect({ queues: { q: { retry: { delays: [10, 10] } } } });
    const attempts: number[] = [];
    await app.handle('q', (_, { attempt }) => {
      attempts.push(attempt);
      throw new Error('No luck');
    });
    await app.send('q', ['doomed'], { messageId: 'm' });

    const parked = await app.take('q.dlq', 1);
    expect(attempts).toEqual([1, 2, 3]);
    expect(payloadsOf(parked)).toEqual(['doomed']);
    expect(parked[0]!.properties).toMatchObject({
      messageId: 'm',
      headers: { 'x-warren-attempts': 3, 'x-exception-message': 'No luck' },
    });
  });

  it('answers requests from another app with values, streams and errors', async () => {
    const stage = await setStage();
    const server = await stage.connect({ queues: { q: {} } });
    const { requester } = (await stage.connect({})).runtime;
    const answer = (n: number) =>
      n > 0 ? of(n, n * 2) : Promise.reject(new RpcError('NEGATIVE', 'Too low'));
    await server.handle('q', answer, { responder: server.runtime.responder });

    expect(await requester.request('', unique('q'), 2)).toBe(4);
    expect(await firstValueFrom(requester.stream('', unique('q'), 3).pipe(toArray()))).toEqual([3, 6]);
    expect(await outcomeOf(requester.request('', unique('q'), -1))).toBe('NEGATIVE');
    expect(await outcomeOf(requester.request('', unique('missing'), 1))).toBe('UNROUTABLE');
  });

  it('times a request out, and interrupts one whose connection drops', async () => {
    const stage = await setStage();
    const app = await stage.connect({ queues: { q: {}, slow: {} } });
    const outcomes: string[] = [];
    const ask = (queue: string, timeout: string) =>
      void outcomeOf(app.runtime.requester.request('', queue, 1, { timeout })).then((code) =>
        outcomes.push(code),
      );

    ask('q', '1h');
    await app.holds('q', 1);
    ask('slow', '300ms');
    await stage.until(() => expect(outcomes).toEqual(['RPC_TIMEOUT']));
    await app.holds('slow', 0);
    stage.dropConnections();
    await stage.until(() => expect(outcomes).toEqual(['RPC_TIMEOUT', 'RPC_INTERRUPTED']));
  });

  it('brings its consumers and its perInstance queues back after a lost connection', async () => {
    const stage = await setStage();
    const config = {
      exchanges: { x: { type: 'fanout' } },
      queues: { news: { perInstance: true, bindings: [{ exchange: 'x' }] } },
    };
    const apps = [await stage.connect(config), await stage.connect(config)];
    const heard: number[] = [];
    for (const [index, app] of apps.entries()) await app.handle('news', () => heard.push(index));

    stage.dropConnections();
    for (const { events } of apps)
      await stage.until(() => expect(events.filter((type) => type === 'consumer.started')).toHaveLength(2));
    await apps[0]!.publish('x', '', 'hello');

    await stage.until(() => expect(heard.map(String).toSorted()).toEqual(['0', '1']));
  });
});
