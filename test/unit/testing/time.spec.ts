import { once } from 'node:events';
import { setTimeout as realSleep } from 'node:timers/promises';
import { Injectable } from '@nestjs/common';
import { RabbitClient, RabbitModule, RpcHandler, Subscribe } from 'nestjs-warren';
import { MemoryBroker } from 'nestjs-warren/testing';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { appOn, boot, codeOf, payloads, stopwatch } from '../../support/memory-app.js';

const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000];

/** An app with one queue, `q`, whose handler notes each start before it does `work`. */
async function worker(queue = {}, work = (_payload: any, _ctx: any): unknown => undefined, options = {}) {
  const broker = new MemoryBroker(options);
  const app = await appOn(broker, { queues: { q: queue } });
  const elapsed = stopwatch(broker);
  const starts: [payload: unknown, at: number][] = [];
  await app.consumers.subscribe('q', (payload, ctx) => {
    starts.push([payload, elapsed()]);
    return work(payload, ctx);
  });
  return { ...app, broker, elapsed, starts, times: () => starts.map(([, at]) => at) };
}

const fail = () => Promise.reject(new Error('No luck'));

describe('advance', () => {
  it('delivers a delayed message at its millisecond, and not one before', async () => {
    const { broker, rabbit, starts } = await worker();
    await rabbit.send('q', 'late', { delay: '30m' });
    await broker.advance(30 * MINUTE - 1);
    expect(starts).toEqual([]);
    await broker.advance(1);
    expect(starts).toEqual([['late', 30 * MINUTE]]);
  });

  it('runs a week in order, each message at its own time', async () => {
    const { broker, rabbit, starts, elapsed } = await worker();
    for (const delay of [6 * DAY + 1, 2_500, 8 * DAY, HOUR]) await rabbit.send('q', delay, { delay });
    await rabbit.send('q', DAY, { deliverAt: new Date(broker.now() + DAY) });
    await broker.advance('7d');
    expect(starts).toEqual([2_500, HOUR, DAY, 6 * DAY + 1].map((delay) => [delay, delay]));
    expect(elapsed()).toBe(7 * DAY);
  });

  it('follows what handlers publish on the way, however slow they are in real time', async () => {
    const app = await worker({}, async (left: number) => {
      await realSleep(10);
      if (left > 0) await app.rabbit.send('q', left - 1, { delay: '1h' });
    });
    await app.rabbit.send('q', 3);
    await app.broker.advance('1d');
    expect(app.times()).toEqual([0, HOUR, 2 * HOUR, 3 * HOUR]);
  });

  it('goes through every retry, to the parking queue', async () => {
    const { broker, rabbit, times } = await worker({ retry: { delays: ['1s', '10m', '1d'] } }, fail);
    await rabbit.send('q', 'doomed');
    await broker.advance('1d');
    expect(broker.messages('q.dlq')).toEqual([]);
    await broker.advance('1d');
    expect(times()).toEqual([0, 1000, 1000 + 10 * MINUTE, 1000 + 10 * MINUTE + DAY]);
    expect(broker.messages('q.dlq')).toMatchObject([
      { payload: 'doomed', headers: { 'x-warren-attempts': 4, 'x-exception-message': 'No luck' } },
    ]);
  });

  it('processes a backlog at the rate limit', async () => {
    const { broker, rabbit, times } = await worker({ prefetch: 5, rateLimit: { max: 10, per: '1m' } });
    for (let n = 0; n < 30; n++) await rabbit.send('q', n);
    await broker.advance('1m');
    expect(times()).toHaveLength(10);
    expect(broker.messages('q')).toHaveLength(15);
    await broker.advance('2m');
    expect(times()).toHaveLength(30);
    for (const [index, at] of times().slice(10).entries())
      expect(at - times()[index]).toBeGreaterThanOrEqual(MINUTE);
  });

  it('retries in place for orderBy, and flushes a batch after its wait', async () => {
    const broker = new MemoryBroker();
    const { rabbit, consumers } = await appOn(broker, {
      queues: { ordered: { retry: { delays: ['1m'] } }, batched: {} },
    });
    const elapsed = stopwatch(broker);
    const seen: string[] = [];
    const note = (what: unknown) => seen.push(`${String(what)} at ${elapsed()}`);
    await consumers.subscribe('ordered', (n, { attempt }) => (n === 1 && attempt === 1 ? fail() : note(n)), {
      orderBy: () => 'same',
    });
    await consumers.subscribe('batched', note, { batch: { size: 10, wait: '5s' } });
    for (const n of [1, 2]) for (const queue of ['ordered', 'batched']) await rabbit.send(queue, n);
    await broker.advance('1h');
    expect(seen).toEqual(['1,2 at 5000', '1 at 60000', '2 at 60000']);
  });

  it('lets a breaker pause and probe', async () => {
    let isDown = true;
    const breaker = { failures: 1, within: '1m', pause: '1m' };
    const { broker, rabbit, monitor } = await worker({ breaker }, () => isDown && fail());
    await rabbit.send('q', 1);
    await broker.advance('30s');
    expect(monitor.status().consumers).toMatchObject([{ breaker: 'open' }]);
    isDown = false;
    await broker.advance('1m');
    expect(monitor.status().consumers).toMatchObject([{ breaker: 'closed' }]);
  });

  it('times out a handler that sleeps too long', async () => {
    const app = await worker({ timeout: '1m', retry: false }, () => app.broker.sleep('10m'));
    await app.rabbit.send('q', 'slow');
    await app.broker.advance('11m');
    expect(payloads(app.broker.messages('q.dlq'))).toEqual(['slow']);
  });

  it('times out a handler that hangs, when told not to wait for it', async () => {
    const { broker, rabbit } = await worker({ timeout: '1m', retry: false }, (_, { signal }) =>
      once(signal, 'abort'),
    );
    await rabbit.send('q', 'hung');
    await broker.advance('1m', { waitForHandlers: false });
    await broker.idle();
    expect(payloads(broker.messages('q.dlq'))).toEqual(['hung']);
  });

  it('lets a handler wait for a reply, and for one that never comes', async () => {
    const broker = new MemoryBroker();
    const elapsed = stopwatch(broker);
    const seen: unknown[] = [];
    @Injectable()
    class Handlers {
      constructor(private readonly rabbit: RabbitClient) {}

      @Subscribe('jobs')
      async ask(queue: string) {
        seen.push([await codeOf(this.rabbit.request('', queue, 1, { timeout: '1m' })), elapsed()]);
      }

      @RpcHandler('slow')
      answer() {
        return broker.sleep('5s');
      }
    }
    const config = { queues: { jobs: {}, slow: {}, deaf: {} } };
    const { app } = await boot({
      imports: [RabbitModule.forRoot({ transport: broker, config })],
      providers: [Handlers],
    });
    for (const queue of ['deaf', 'slow']) await app.get(RabbitClient).send('jobs', queue);
    await broker.advance('1h');
    expect(seen).toEqual([
      ['ok', 5000],
      ['RPC_TIMEOUT', MINUTE],
    ]);
  });

  it('restarts the expires timer when a queue is inspected', async () => {
    const broker = new MemoryBroker();
    const { admin } = await appOn(broker, { queues: { q: { expires: '1h' } } });
    await broker.advance('59m');
    await admin.inspect('q');

    await broker.advance('59m');
    expect(broker.messages('q')).toEqual([]);
    await broker.advance('1m');
    expect(() => broker.messages('q')).toThrow('has no queue');
  });

  it('adds up calls that overlap', async () => {
    const { broker, elapsed } = await worker();
    await Promise.all([broker.advance('1h'), broker.advance('2h')]);
    expect(elapsed()).toBe(3 * HOUR);
  });

  it.each(['soon', '', -1, NaN, Infinity, undefined])('refuses the duration %j', async (duration) => {
    await expect(new MemoryBroker().advance(duration as never)).rejects.toThrow(/the duration must be/);
  });
});

describe('idle', () => {
  it('waits for all handlers and their acks, and lets no time pass', async () => {
    let finished = 0;
    const { broker, rabbit, elapsed, monitor } = await worker({ prefetch: 2 }, () =>
      realSleep(5).then(() => finished++),
    );
    await Promise.all([1, 2, 3, 4, 5].map((n) => rabbit.send('q', n)));
    await rabbit.send('q', 'later', { delay: 1 });
    await broker.idle();
    expect([finished, elapsed()]).toEqual([5, 0]);
    expect(monitor.status().consumers).toMatchObject([{ running: 0, waiting: 0 }]);
  });

  it('waits for a publish that nobody awaits', async () => {
    const { broker, rabbit, starts } = await worker();
    void rabbit.send('q', 'forgotten');
    await broker.idle();
    expect(starts).toHaveLength(1);
  });

  it('names the queue of a handler that hangs, which does not hold up shutdown', async () => {
    const { broker, rabbit, close } = await worker({}, () => new Promise(() => {}), { patience: '20ms' });
    await rabbit.send('q', 'hung');
    await expect(broker.idle()).rejects.toThrow(/queue "q" is still running.*20 ms.*patience/);
    await expect(broker.advance('1s')).rejects.toThrow(/still running/);
    await close();
    expect(payloads(broker.messages('q'))).toEqual(['hung']);
  });

  it('is refused inside a handler, where it could never end', async () => {
    const app = await worker({ retry: false }, () => app.broker.idle());
    await app.rabbit.send('q', 1);
    await app.broker.idle();
    expect(app.broker.messages('q.dlq')[0].headers['x-exception-message']).toMatch(/cannot call idle/);
  });
});

describe("the test's own timers", () => {
  it('are neither replaced nor moved', async () => {
    const globals = () => [setTimeout, setInterval, setImmediate, Date, Date.now];
    const before = globals();
    const ring = vi.fn();
    const { broker } = await worker();
    const timer = setTimeout(ring, HOUR);
    onTestFinished(() => clearTimeout(timer));
    await broker.advance('7d');
    expect(globals()).toEqual(before);
    expect(ring).not.toHaveBeenCalled();
    expect(broker.now() - Date.now()).toBeGreaterThan(6 * DAY);
  });

  it('may be fake ones, from start-up to shutdown', async () => {
    vi.useFakeTimers();
    onTestFinished(() => void vi.useRealTimers());
    const { broker, rabbit, times, close } = await worker({ retry: { delays: ['1m'] } }, fail);
    await rabbit.send('q', 1, { delay: '1h' });
    vi.advanceTimersByTime(DAY);
    await broker.idle();
    expect(times()).toEqual([]);
    await broker.advance('2h');
    expect(times()).toEqual([HOUR, HOUR + MINUTE]);
    expect(vi.getTimerCount()).toBe(0);
    await close();
  });
});

describe('realTime', () => {
  it('delivers a delayed message by itself, and refuses advance', async () => {
    const { broker, rabbit, times } = await worker({}, undefined, { realTime: true });
    await rabbit.send('q', 1, { delay: 120 });
    await expect.poll(times).toHaveLength(1);
    expect(times()[0]).toBeGreaterThanOrEqual(120);
    await expect(broker.advance('1s')).rejects.toThrow(/time passes by itself/);
  });
});
