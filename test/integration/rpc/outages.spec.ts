import { RabbitClient, RabbitMonitor } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { deferred } from '../../../src/util/async.js';
import { observe, startApp, startProxy, unique } from '../../support/index.js';
import { failureOf, serve, startCaller, untilAborted } from './rpc-app.js';

it("answers a call from a provider's factory, before start-up has connected", async () => {
  await serve(() => 'early');

  const { app } = await startApp({
    providers: [
      {
        provide: 'ANSWER',
        inject: [RabbitClient],
        useFactory: (rabbit: RabbitClient) => rabbit.request('', unique('calls'), null),
      },
    ],
  });

  expect(app.get('ANSWER')).toBe('early');
});

it('interrupts a written request at a cut and never resends it, but sends one made during the outage', async () => {
  const release = deferred();
  const seen: unknown[] = [];
  await serve((name) => (seen.push(name), release.promise.then(() => name)));
  const proxy = await startProxy();
  const { rabbit } = await startCaller({ connection: { url: proxy.url }, rpc: { timeout: '5m' } });
  const before = failureOf(rabbit.request('', 'calls', 'before'));
  await expect.poll(() => seen).toEqual(['before']);

  proxy.refuse();
  proxy.cut();

  expect(await before).toMatchObject({ code: 'RPC_INTERRUPTED' });
  await expect(rabbit.request('', 'calls', 'unsent', { timeout: 50 })).rejects.toMatchObject({
    code: 'NOT_SENT',
  });
  const during = rabbit.request('', 'calls', 'during');
  proxy.heal();
  await expect.poll(() => seen).toEqual(['before', 'during']);
  release.resolve();
  expect(await during).toBe('during');
});

it('gives each call its own answer or RPC_INTERRUPTED while the connection is cut again and again', async () => {
  const runs: number[] = [];
  const proxy = await startProxy();
  await serve((n: number) => {
    if (n % 100 === 50) proxy.cut();
    runs.push(n);
    return n;
  });
  const { rabbit } = await startCaller({ connection: { url: proxy.url }, rpc: { timeout: '5m' } });
  const outcomes: unknown[] = [];

  const worker = async () => {
    while (outcomes.length < 300) {
      const n = outcomes.push(undefined) - 1;
      outcomes[n] = await rabbit.request('', 'calls', n).then(
        (reply) => (reply === n ? 'own' : 'foreign'),
        (error) => error.code,
      );
    }
  };
  await Promise.all(Array.from({ length: 10 }, worker));

  expect(new Set(outcomes)).toEqual(new Set(['own', 'RPC_INTERRUPTED']));
  expect(new Set(runs).size).toBe(runs.length);
});

it("answers although the server's connection is cut in mid-handler", async () => {
  const proxy = await startProxy();
  await serve((_, ctx) => (ctx.redelivered || proxy.cut(), 'answered'), {
    config: { connection: { url: proxy.url } },
  });
  const { rabbit } = await startCaller();

  expect(await rabbit.request('', 'calls', 1, { timeout: '1m' })).toBe('answered');
});

it('is RPC_TIMEOUT, not UNCONFIRMED, when the broker goes silent after the write', async () => {
  const proxy = await startProxy();
  const { rabbit } = await serve(() => 1, { config: { connection: { url: proxy.url } } });
  await rabbit.request('', 'calls', 1);

  proxy.stall();

  await expect(rabbit.request('', 'calls', 1, { timeout: 200 })).rejects.toMatchObject({
    code: 'RPC_TIMEOUT',
  });
  proxy.heal();
});

it('interrupts the calls that are waiting at shutdown, and refuses later ones', async () => {
  const { rabbit, close } = await startCaller();
  const broker = await observe();
  const waiting = failureOf(rabbit.request('', 'calls', 1, { timeout: '5m' }));
  await expect.poll(() => broker.count(unique('calls'))).toBe(1);

  await close();

  expect(await waiting).toMatchObject({ code: 'RPC_INTERRUPTED' });
  await expect(rabbit.request('', 'calls', 2)).rejects.toMatchObject({ code: 'NOT_SENT' });
});

it('interrupts the calls that are waiting at shutdown even if the broker is unresponsive', async () => {
  const proxy = await startProxy();
  const { rabbit, close } = await startCaller({ connection: { url: proxy.url }, shutdown: { timeout: 1 } });
  const broker = await observe();
  const waiting = failureOf(rabbit.request('', 'calls', 1, { timeout: '5m' }));
  await expect.poll(() => broker.count(unique('calls'))).toBe(1);
  proxy.stall();

  await close();

  expect(await waiting).toMatchObject({ code: 'RPC_INTERRUPTED' });
});

it('lets a server that is shutting down answer the request that it has begun', async () => {
  const [started, release] = [deferred(), deferred<string>()];
  const server = await serve(() => (started.resolve(), release.promise));
  const monitor = server.app.get(RabbitMonitor);
  const { rabbit } = await startCaller();
  const call = rabbit.request('', 'calls', 1, { timeout: '1m' });
  await started.promise;

  const closed = server.close();
  await expect.poll(() => monitor.status().consumers).toMatchObject([{ state: 'stopped', running: 1 }]);
  release.resolve('in time');

  expect(await call).toBe('in time');
  await closed;
});

it('leaves a request that outlasts shutdown.timeout to the next server, and sends no error for it', async () => {
  const started = deferred();
  const first = await serve((_, ctx) => (started.resolve(), untilAborted(ctx.signal)), {
    config: { shutdown: { timeout: 1 } },
  });
  const { rabbit } = await startCaller();
  const call = rabbit.request('', 'calls', 1, { timeout: '1m' }).catch((error) => error.code);
  await started.promise;

  await first.close();
  await serve(() => 'from the second');

  expect(await call).toBe('from the second');
});
