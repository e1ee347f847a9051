import { AsyncLocalStorage } from 'node:async_hooks';
import { Logger } from '@nestjs/common';
import { RabbitClient, type RabbitConfig, RabbitModule, RpcHandler } from 'nestjs-warren';
import { RabbitClientProxy } from 'nestjs-warren/microservice';
import { MemoryBroker } from 'nestjs-warren/testing';
import { concatMap, lastValueFrom } from 'rxjs';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { ConnectionRegistry } from '../../../src/nest/connection-registry.js';
import { appOn, boot } from '../../support/memory-app.js';
import { expectOneProblem, load } from '../config/load-helpers.js';

const config: RabbitConfig = {
  propagate: ['x-tenant', 'X-Request-ID'],
  queues: { in: { retry: { delays: ['1s'] } }, out: {}, ask: {} },
};
const ACME = { 'x-tenant': 'acme' };

async function start(more = {}, settings: RabbitConfig = {}) {
  const broker = new MemoryBroker();
  const app = await appOn(broker, { ...config, ...settings }, more);
  const sent = async () => {
    await broker.idle();
    return Object.fromEntries(
      broker.messages<string>('out').map(({ payload, headers }) => [payload, headers]),
    );
  };
  return { ...app, broker, sent };
}

describe('withHeaders', () => {
  it('adds the listed headers to every kind of publish, and to none after it', async () => {
    const { rabbit, broker, sent } = await start();

    await rabbit.withHeaders({ ...ACME, cookie: 'secret' }, async () => {
      await rabbit.send('out', 'send');
      await rabbit.send('out', 'delayed', { delay: '1m' });
      await rabbit.publishBatch([{ exchange: '', routingKey: 'out', payload: 'batch' }]);
      await rabbit.transaction((tx) => tx.send('out', 'transaction'));
    });
    await rabbit.send('out', 'after');
    await broker.advance('1m');

    const { delayed, ...others } = await sent();
    expect(others).toEqual({ send: ACME, batch: ACME, transaction: ACME, after: {} });
    expect(delayed).toMatchObject(ACME);
  });

  it("lets an explicit header win in any case, and leaves the caller's object alone", async () => {
    const { rabbit, sent } = await start();
    const headers = Object.freeze({ other: 1 });

    await rabbit.withHeaders(ACME, async () => {
      await rabbit.send('out', 'same', { headers: { 'x-tenant': 'globex' } });
      await rabbit.send('out', 'upper', { headers: { 'X-Tenant': 'globex' } });
      await rabbit.send('out', 'removed', { headers: { 'x-tenant': undefined } });
      await rabbit.send('out', 'added', { headers });
    });

    expect(await sent()).toEqual({
      same: { 'x-tenant': 'globex' },
      upper: { 'X-Tenant': 'globex' },
      removed: {},
      added: { ...ACME, other: 1 },
    });
  });

  it('nests, matches names in any case, and returns copies from currentHeaders', async () => {
    const { rabbit } = await start();
    const inside = (headers) => rabbit.withHeaders(headers, () => rabbit.currentHeaders());

    rabbit.withHeaders(ACME, () => {
      expect(inside({ 'x-request-id': 0 })).toEqual({ ...ACME, 'X-Request-ID': 0 });
      expect(inside({ 'x-tenant': undefined })).toStrictEqual({});
      expect(inside({ 'x-tenant': 'exact', 'X-TENANT': 'other' })).toEqual({ 'x-tenant': 'exact' });
      rabbit.currentHeaders()['x-tenant'] = 'changed';
      expect(rabbit.currentHeaders()).toEqual(ACME);
    });
    expect(rabbit.currentHeaders()).toEqual({});
  });

  it.each([[{ 'x-tenant': NaN }], [{ 'x-tenant': 'x'.repeat(100_000) }], [new Map()], [undefined]])(
    'refuses headers that cannot be sent, before it runs the work: %#',
    async (headers) => {
      const { rabbit } = await start();
      const work = vi.fn<() => void>();
      expect(() => rabbit.withHeaders(headers as never, work)).toThrow(
        expect.objectContaining({ code: 'INVALID_MESSAGE' }),
      );
      expect(work).not.toHaveBeenCalled();
    },
  );

  it('only runs the work without propagate, enters no async context for it, and warns once', async () => {
    const { rabbit, sent } = await start({}, { propagate: [] });
    const warn = vi.spyOn(Logger.prototype, 'warn');
    const run = vi.spyOn(AsyncLocalStorage.prototype, 'run');

    expect(rabbit.withHeaders(ACME, () => rabbit.currentHeaders())).toEqual({});
    expect(run).not.toHaveBeenCalled();
    await rabbit.withHeaders(ACME, () => rabbit.send('out', 'plain'));

    expect(await sent()).toEqual({ plain: {} });
    expect(warn.mock.calls).toEqual([[expect.stringContaining('propagate: [x-tenant]')]]);
  });
});

describe('a handler', () => {
  it("passes on its own message's headers at a retry and a replay, whoever subscribed or advanced time", async () => {
    const { rabbit, consumers, admin, broker, sent } = await start();
    let runs = 0;
    const seen: object[] = [];

    await rabbit.withHeaders({ 'x-tenant': 'subscriber', 'x-request-id': 'subscriber' }, async () => {
      await consumers.subscribe('in', async (name: string) => {
        if (name === 'failing') seen.push(rabbit.currentHeaders());
        if (name === 'failing' && ++runs < 3) throw new Error('Not yet');
        await broker.sleep('1s');
        await rabbit.send('out', name);
      });
      const none = { 'x-tenant': undefined, 'x-request-id': undefined };
      await rabbit.send('in', 'failing', { headers: { ...none, ...ACME, other: 1 } });
      await rabbit.send('in', 'bare', { headers: none });
      await broker.advance('5s');
      await admin.deadLetters('in').replay();
      await broker.advance('5s');
    });

    expect(seen).toEqual([ACME, ACME, ACME]);
    expect(await sent()).toEqual({ failing: ACME, bare: {} });
  });

  it('of a batch gets only the headers that all its messages share', async () => {
    const { rabbit, consumers, sent } = await start();
    const handle = async (names, contexts) => {
      await rabbit.send('out', 'all');
      await rabbit.withHeaders(contexts[0].headers, () => rabbit.send('out', names[0]));
    };
    await consumers.subscribe('in', handle, { batch: { size: 2, wait: '1s' } });

    for (const id of ['a', 'b']) await rabbit.send('in', id, { headers: { ...ACME, 'X-Request-ID': id } });

    expect(await sent()).toEqual({ all: ACME, a: { ...ACME, 'X-Request-ID': 'a' } });
  });

  it('passes on a 64-bit id exactly', async () => {
    const { rabbit, consumers, broker } = await start();
    const ids: unknown[] = [];
    await consumers.subscribe('in', () => rabbit.send('out', 1));
    await consumers.subscribe('out', (_, ctx) => void ids.push(ctx.bigIntHeader('x-tenant')));

    await rabbit.send('in', {}, { headers: { 'x-tenant': 2n ** 60n + 1n } });
    await broker.idle();

    expect(ids).toEqual([2n ** 60n + 1n]);
  });

  it('passes on a double that no 64-bit integer can hold', async () => {
    const { rabbit, consumers, sent } = await start();
    await consumers.subscribe('in', () => rabbit.send('out', 'next'));

    await rabbit.send('in', {}, { headers: { 'x-tenant': 1e20 } });

    expect(await sent()).toEqual({ next: { 'x-tenant': 1e20 } });
  });

  it('passes headers to another connection that lists them too', async () => {
    const [one, other] = [await start(), await start({}, { propagate: ['x-tenant'] })];
    await one.consumers.subscribe('in', () => other.rabbit.send('out', 'bridged'));

    await one.rabbit.send('in', {}, { headers: { ...ACME, 'X-Request-ID': 'a' } });

    await expect.poll(other.sent).toEqual({ bridged: ACME });
  });
});

it('reaches an RPC handler, and the code that handles the items of a stream', async () => {
  class Server {
    @RpcHandler('ask')
    ask() {
      return rabbit.currentHeaders();
    }
  }
  const transport = new MemoryBroker();
  const { app } = await boot({ imports: [RabbitModule.forRoot({ transport, config })], providers: [Server] });
  const rabbit: RabbitClient = app.get(RabbitClient);
  const withOwn = concatMap(async (remote) => [remote, rabbit.currentHeaders()]);

  expect(await rabbit.withHeaders(ACME, () => rabbit.request('', 'ask', 1))).toEqual(ACME);
  const subscribedLater = rabbit.withHeaders(ACME, () => rabbit.stream('', 'ask', 1).pipe(withOwn));
  // The other tenant's publish starts the turn of the broker's work in which the reply arrives.
  void rabbit.withHeaders({ 'x-tenant': 'globex' }, () => rabbit.send('out', 1));
  expect(await lastValueFrom(subscribedLater)).toEqual([ACME, ACME]);
});

describe.each(['stream', 'ClientProxy.send'])('a request by %s, which is sent on subscription', (kind) => {
  const GLOBEX = { 'x-tenant': 'globex', 'X-Request-ID': 'of globex' };

  it.each([
    ['has the headers of its call and no others', ACME, ACME],
    ['leaves out a header that its call removed', { 'x-tenant': undefined }, {}],
    ["has the subscriber's headers if it was created outside any context", undefined, GLOBEX],
  ])('%s', async (_, headers, expected) => {
    const { rabbit, broker, consumers } = await start();
    const proxy = new RabbitClientProxy({ transport: broker, config, queue: 'ask' });
    onTestFinished(() => proxy.close());
    const seen: object[] = [];
    await consumers.subscribe('ask', () => void seen.push(rabbit.currentHeaders()));
    const create = () => (kind === 'stream' ? rabbit.stream('', 'ask', 1) : proxy.send('ask', 1));

    const replies = headers ? rabbit.withHeaders(headers, create) : create();
    const subscription = rabbit.withHeaders(GLOBEX, () => replies.subscribe());

    await expect.poll(() => seen).toHaveLength(1);
    subscription.unsubscribe();
    expect(seen).toEqual([expected]);
  });
});

it('gives an event about a consumer none of the headers of whoever subscribed or paused', async () => {
  const { rabbit, consumers, monitor, broker } = await start();
  const seen: Record<string, object> = {};
  monitor.events$.subscribe(({ type }) => void (seen[type] = rabbit.currentHeaders()));

  await rabbit.withHeaders(ACME, () => consumers.subscribe('in', () => {}));
  broker.dropConnections();
  await expect.poll(() => seen).toHaveProperty(['consumer.lost']);
  await rabbit.withHeaders(ACME, () => consumers.pause('in'));

  expect(seen).toHaveProperty(['consumer.paused']);
  expect(Object.entries(seen).filter(([, headers]) => 'x-tenant' in headers)).toEqual([]);
});

it("starts and stops background work without its caller's headers", async () => {
  const { app } = await boot({ imports: [RabbitModule.forRoot({ transport: new MemoryBroker(), config })] });
  const [rabbit, [runtime]] = [app.get(RabbitClient), app.get(ConnectionRegistry).runtimes];
  const seen: object[] = [];
  const record = async () => void seen.push(rabbit.currentHeaders());
  runtime.features.push({ start: () => void record(), stop: record });

  await rabbit.withHeaders(ACME, () => runtime.startConsuming().then(() => runtime.drain()));

  expect(seen).toEqual([{}, {}]);
});

describe("the module's log", () => {
  function recordLog(contextOf: () => unknown) {
    const lines: [string, unknown][] = [];
    for (const level of ['warn', 'error'] as const)
      vi.spyOn(Logger.prototype, level).mockImplementation((line) => void lines.push([line, contextOf()]));
    return lines;
  }

  it.each([
    ['throws', {}, () => Promise.reject(new Error('No database'))],
    [
      'throws, with retries in place',
      { orderBy: () => 'key' },
      () => Promise.reject(new Error('No database')),
    ],
    ['times out', {}, (_, { signal }) => new Promise((resolve) => signal.addEventListener('abort', resolve))],
  ])("has the middleware's context and the message id when a handler %s", async (_, options, handle) => {
    const storage = new AsyncLocalStorage();
    const middleware = { consume: [(ctx, next) => storage.run(`of ${ctx.messageId}`, next)] };
    const { rabbit, consumers, broker } = await start(
      { middleware },
      { propagate: [], defaults: { timeout: '2s' } },
    );
    const lines = recordLog(() => storage.getStore());
    await consumers.subscribe('in', handle, options);

    for (const messageId of ['a', 'b']) await rabbit.send('in', {}, { messageId });
    await broker.advance('1m', { waitForHandlers: false });

    for (const id of ['a', 'b']) {
      expect(lines.filter(([line]) => line.includes(`message "${id}"`))).toEqual([
        [expect.stringContaining('runs again in 1000 ms'), `of ${id}`],
        [expect.stringContaining('Parked'), `of ${id}`],
      ]);
    }
  });

  it('has the headers of a message that no handler takes, and none on the count of suppressed lines', async () => {
    const { rabbit, consumers, broker } = await start();
    const lines = recordLog(() => rabbit.currentHeaders()['x-tenant']);
    await consumers.subscribe('in', () => {}, { routingKey: 'other' });

    for (let n = 0; n < 11; n++) await rabbit.send('in', {}, { headers: { 'x-tenant': n } });
    await rabbit.withHeaders(ACME, () => broker.advance('10s'));

    expect(lines.map(([, tenant]) => tenant)).toEqual([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, undefined]);
    expect(lines[10][0]).toContain('1 more parked');
  });

  it("has no headers on the count of a ClientProxy's suppressed lines", async () => {
    const { rabbit, broker } = await start();
    const proxy = new RabbitClientProxy({ transport: broker, config, queue: 'out' });
    const lines = recordLog(() => rabbit.currentHeaders()['x-tenant']);

    for (let n = 0; n < 11; n++) proxy.emit('unencodable', 1n);
    await rabbit.withHeaders(ACME, () => proxy.connect().then(() => proxy.close()));

    expect(lines.at(-1)).toEqual([expect.stringContaining('1 more failed events'), undefined]);
  });
});

describe('propagate in the configuration', () => {
  it('takes a list or nothing', () => {
    expect(load('propagate: [x-tenant, X-B3-TraceId]').propagate).toEqual(['x-tenant', 'X-B3-TraceId']);
    expectOneProblem('propagate: x-tenant', 'is not a list');
    expect(load('propagate:').propagate).toBeUndefined();
  });

  it.each([
    ['x-warren-attempts', 'sets it on each message'],
    ['X-Death', 'sets it on each message'],
    ['x-delivery-count', 'sets it on each message'],
    ['x-exception-message', 'sets it on each message'],
    ['x-original-routingKey', 'sets it on each message'],
    ['BCC', 'routes messages by it'],
    ['x-*', 'is not one header name'],
    ['x-a, x-b', 'is not one header name'],
    ['', 'is empty'],
    ['x'.repeat(256), 'longer than 255 bytes'],
  ])('refuses a name that cannot be propagated: %#', (name, problem) => {
    expectOneProblem(`propagate: [x-tenant, "${name}"]`, problem);
  });
});
