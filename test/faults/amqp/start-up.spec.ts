import dns from 'node:dns';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { Catch, Inject, Injectable, Scope, type ArgumentsHost, type ExecutionContext } from '@nestjs/common';
import { APP_FILTER, APP_GUARD } from '@nestjs/core';
import { Subscribe } from 'nestjs-warren';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { method } from '../../support/frames.js';
import { brokerUrl, observe, startApp, startProxy, unique } from '../../support/index.js';
import { behindProxy, failureOf, numbers, watchApp } from '../../support/watch-app.js';

/** This timeout is longer than the test's, so a test passes only if start-up fails without waiting for it. */
const connectTimeout = '1h';

describe('a start-up that cannot succeed', () => {
  it.each([
    ['password', { password: 'wrong' }, 'Check the user name and the password'],
    ['user', { username: 'nobody' }, 'the login of user "nobody"'],
    ['vhost', { vhost: 'nowhere' }, 'the vhost "nowhere"'],
  ])('reports a wrong %s immediately', async (_, login, words) => {
    const error = await failureOf(startApp({ config: { connection: { ...login, connectTimeout } } }));

    expect(error).toMatchObject({ code: 'ACCESS_REFUSED', message: expect.stringContaining(words) });
  });

  it('reports an unknown host immediately', async () => {
    const notFound = Object.assign(new Error('getaddrinfo ENOTFOUND'), { code: 'ENOTFOUND' });
    const lookup = vi
      .spyOn(dns, 'lookup')
      .mockImplementation((...args: any[]) => setImmediate(() => args.at(-1)(notFound)));
    onTestFinished(() => lookup.mockRestore());

    const error = await failureOf(
      startApp({ config: { connection: { host: 'typo.invalid', connectTimeout } } }),
    );

    expect(error).toMatchObject({
      code: 'CONNECTION_FAILED',
      message: expect.stringContaining('"typo.invalid" does not exist'),
    });
  });

  it.each(['refuse', 'swallow'] as const)(
    'gives up at connectTimeout on a port that will only %s',
    async (fault) => {
      const proxy = await startProxy();
      proxy[fault]();

      const error = await failureOf(
        startApp({ config: { connection: { url: proxy.url, connectTimeout: 500 } } }),
      );

      expect(error).toMatchObject({
        code: 'CONNECTION_FAILED',
        message: expect.stringContaining(new URL(proxy.url).host),
      });
      await expect.poll(() => proxy.connections()).toBe(0);
    },
  );

  it('reports the queue, the argument, both values and the fix, and deletes nothing', async () => {
    const broker = await observe();
    await (await broker.channel()).assertQueue(unique('jobs'), { maxLength: 5 });
    await broker.send(unique('jobs'), 'kept');

    const error = await failureOf(
      startApp({ config: { connection: { connectTimeout }, queues: { jobs: { maxLength: 9 } } } }),
    );

    expect(error.code).toBe('TOPOLOGY_MISMATCH');
    expect(error.message).toContain(unique('jobs'));
    expect(error.message).toMatch(
      /maxLength \(x-max-length\) is 5 on the broker, and 9 in the configuration.*declare: false/,
    );
    expect((await broker.take(unique('jobs'))).json).toBe('kept');
  });

  it('reports an exchange type that the broker does not support', async () => {
    const config = { connection: { connectTimeout }, exchanges: { odd: { type: 'x-not-installed' } } };

    expect(await failureOf(startApp({ config }))).toMatchObject({
      code: 'TOPOLOGY_MISMATCH',
      message: expect.stringContaining('x-not-installed'),
    });
  });
});

describe('a start-up that can succeed', () => {
  it('skips a node that is down', async () => {
    const down = await startProxy();
    down.refuse();

    const { health } = await watchApp({ connection: { urls: [down.url, brokerUrl] } });

    expect([down.attempts(), health().status]).toEqual([2, 'up']);
  });

  it('starts unhealthy with waitForBroker: false, and becomes healthy once connected', async () => {
    const proxy = await startProxy();
    proxy.refuse();
    const { rabbit, collect, health, becomes } = await watchApp({
      connection: { url: proxy.url, waitForBroker: false },
      queues: { jobs: {} },
    });
    const handled = await collect('jobs');
    const sent = rabbit.send('jobs', 1);
    expect(health().status).toBe('down');

    proxy.heal();

    await sent;
    await becomes('up');
    await expect.poll(() => handled).toEqual([1]);
  });

  it('runs handlers despite an app-wide HTTP guard and filter, with a request-scoped dependency for each message', async () => {
    const seen = new Set<object>();
    @Injectable({ scope: Scope.REQUEST })
    class UnitOfWork {}
    @Injectable()
    class Worker {
      constructor(@Inject(UnitOfWork) private readonly work: UnitOfWork) {}
      @Subscribe('jobs')
      run() {
        seen.add(this.work);
      }
    }
    @Catch()
    class HttpFilter {
      catch = (_: unknown, host: ArgumentsHost) => host.switchToHttp().getResponse().status(500);
    }
    const httpGuard = {
      canActivate: (context: ExecutionContext) => context.switchToHttp().getRequest().headers.token,
    };
    const enhancers = [
      { provide: APP_GUARD, useValue: httpGuard },
      { provide: APP_FILTER, useClass: HttpFilter },
    ];
    const { rabbit } = await watchApp(
      { queues: { jobs: {} } },
      { providers: [UnitOfWork, Worker, ...enhancers] },
    );

    for (const payload of [1, 2, 3]) await rabbit.send('jobs', payload);

    await expect.poll(() => seen.size).toBe(3);
  });
});

describe('closing', () => {
  it('fails the publishes that are unsent at shutdown.timeout, and all later ones', async () => {
    const { rabbit, proxy, close, becomes } = await behindProxy({
      shutdown: { timeout: 100 },
      publish: { timeout: '1h' },
      queues: { jobs: {} },
    });
    proxy.refuse();
    proxy.cut();
    await becomes('down');
    const calls = [
      rabbit.send('jobs', 1),
      rabbit.send('jobs', 2, { delay: 5 }),
      rabbit.request('', 'jobs', 3, { timeout: '1h' }),
      rabbit.transaction((tx) => tx.publish('', 'jobs', 4)),
    ].map(failureOf);
    await expect.poll(() => proxy.attempts()).toBeGreaterThan(2);

    await close();

    for (const error of await Promise.all([...calls, failureOf(rabbit.send('jobs', 5))]))
      expect(error).toMatchObject({ code: 'NOT_SENT', message: expect.stringContaining('shut down') });
  });

  for (const type of ['classic', 'quorum'] as const)
    it(`does not let a busy ${type} queue redeliver a handled message to the next app`, async () => {
      const config = { queues: { jobs: { type, prefetch: 50 } } };
      const handled: number[] = [];
      const { rabbit } = await watchApp(config);
      await Promise.all(Array.from({ length: 1500 }, (_, index) => rabbit.send('jobs', index)));

      for (const stopAt of [300, 600, 900, 1500]) {
        const { consumers, close } = await watchApp(config);
        await new Promise<void>((resolve, reject) => {
          const handle = async (payload: number) => {
            if (handled.push(payload) >= stopAt) resolve();
            await new Promise((next) => setImmediate(next));
          };
          if (handled.length >= stopAt) resolve();
          else consumers.subscribe('jobs', handle).catch(reject);
        });
        await close();
      }

      expect([handled.length, new Set(handled).size]).toEqual([1500, 1500]);
      expect(await (await observe()).count(unique('jobs'))).toBe(0);
    });

  it('combines the last acks before a channel closes into few frames', async () => {
    const { rabbit, consumers, proxy } = await behindProxy({ queues: { jobs: { prefetch: 10 } } });
    const running: (() => void)[] = [];
    await consumers.subscribe('jobs', () => new Promise<void>((finish) => running.push(finish)));

    // Every round must pass. There are several, because a slow round allows more acks and so could hide a bug.
    for (const _ of numbers(10)) {
      await Promise.all(numbers(10).map((index) => rabbit.send('jobs', index)));
      await expect.poll(() => running.length).toBe(10);
      await consumers.pause('jobs');
      const acks = proxy.tally('toBroker', method(60, 80));
      const channelClose = new Promise<number>((resolve) =>
        proxy.when('toBroker', method(20, 40), () => resolve(performance.now())),
      );

      const ends: number[] = [];
      for (const finish of running.splice(0)) {
        await nextTurn();
        ends.push(performance.now());
        finish();
      }
      const closedAt = await channelClose;

      expect(acks()).toBeGreaterThan(0);
      // The limit is one ack frame per 100 ms, plus one at the close.
      expect(acks()).toBeLessThanOrEqual((closedAt - ends[0]!) / 100 + 1);
      await consumers.resume('jobs');
    }
  });

  it('keeps the acks of many handlers that end just before the close', async () => {
    const config = { queues: { jobs: { type: 'quorum', prefetch: 100 } } } as const;
    const { rabbit, consumers, close, proxy } = await behindProxy(config);
    const running: (() => void)[] = [];
    await consumers.subscribe('jobs', () => new Promise<void>((finish) => running.push(finish)));
    await Promise.all(Array.from({ length: 100 }, (_, index) => rabbit.send('jobs', index)));
    await expect.poll(() => running.length).toBe(100);

    await consumers.pause('jobs');
    // Stalling makes the acks and the close reach the broker in one burst.
    proxy.stall();
    for (const finish of running) await nextTurn().then(finish);
    await nextTurn().then(() => nextTurn());
    proxy.heal();
    await close();

    const next = await watchApp(config);
    const payloads = await next.collect<unknown>('jobs');
    await next.rabbit.send('jobs', 'last');
    await expect.poll(() => payloads).toContain('last');
    expect(payloads).toEqual(['last']);
  });
});
