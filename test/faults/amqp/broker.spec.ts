import { RabbitMonitor, type RabbitConfig } from 'nestjs-warren';
import { describe, expect, it, onTestFinished } from 'vitest';
import { AmqpTransport } from '../../../src/amqp/amqp-transport.js';
import { Configuration } from '../../../src/config/configuration.js';
import { deferred } from '../../../src/util/async.js';
import { FORCED_CLOSE } from '../../support/frames.js';
import { observe, startApp, startProxy, unique } from '../../support/index.js';
import { down, startHealthApp, up } from '../../support/health-app.js';
import { deadLettersRetryAfter, ownBroker } from '../../support/own-broker.js';
import { runProgram } from '../programs/run.js';
import { distinct, failureOf, numbers, outcomeOf, watchApp } from '../../support/watch-app.js';

const broker = ownBroker(() => ({
  config: { max_message_size: 100_000, frame_max: 8192, channel_max: 50 },
  erlangFlags: deadLettersRetryAfter(2000),
}));

const onOwn = (config: RabbitConfig) => ({
  ...config,
  connection: { url: broker().url, ...config.connection },
});

/** Each `rabbitmqctl` call boots an Erlang VM, so several expressions are evaluated in one call. */
const erlang = (...calls: string[]) => broker().ctl('eval', `${calls.join(', ')}.`);

const shop = {
  exchanges: { shop: {} },
  queues: { jobs: { bindings: [{ exchange: 'shop', routingKey: '#' }] } },
};

describe("a broker whose limits are lower than the module's", () => {
  it.each([
    ['body', Buffer.alloc(200_000), {}, /size/],
    ['header', 0, { headers: { large: 'x'.repeat(20_000) } }, /frame_max \(8192 bytes\)/],
  ])(
    'refuses a message whose %s is too large, and confirms the messages around it',
    async (_, payload, options, reason) => {
      const { rabbit } = await watchApp(onOwn({ ...shop, publish: { timeout: '2m' } }));
      await rabbit.send('jobs', 0);

      const before = numbers(10).map((index) => rabbit.send('jobs', index));
      const refused = failureOf(rabbit.send('jobs', payload, options));
      const after = numbers(10).map((index) => rabbit.send('jobs', index));

      await Promise.all([...before, ...after]);
      expect(await refused).toMatchObject({ code: 'REFUSED', message: expect.stringMatching(reason) });
    },
  );

  it('refuses headers that exceed frame_max without losing the connection, in a publish, a request or a transaction', async () => {
    const { rabbit, eventsOf } = await watchApp(onOwn(shop));
    const calls = {
      publish: (options: object) => rabbit.send('jobs', 0, options),
      delayed: (options: object) => rabbit.send('jobs', 0, { ...options, delay: 1 }),
      request: (options: object) => rabbit.request('shop', 'job', 0, { ...options, timeout: 500 }),
      transaction: (options: object) => rabbit.transaction((tx) => tx.send('jobs', 0, options)),
    };

    for (const [name, call] of Object.entries(calls)) {
      const sizes = numbers(100).map((step) => 7000 + step * 13);
      const outcomes = [];
      // Ten at a time, since each transaction takes a channel.
      while (sizes.length > 0) {
        const some = sizes.splice(0, 10).map((size) => call({ headers: { large: 'x'.repeat(size) } }));
        outcomes.push(...(await Promise.all(some.map(outcomeOf))));
      }
      expect(distinct(outcomes), name).toEqual([name === 'request' ? 'RPC_TIMEOUT' : 'confirmed', 'REFUSED']);
    }
    const refused = await failureOf(calls.delayed({ headers: { large: 'x'.repeat(9000) } }));
    expect(refused.message).toContain(`"${unique('jobs')}" (delayed)`);
    expect(eventsOf('connection.down')).toEqual([]);
  });

  it('refuses only the message whose headers exceed frame_max, when it was published before the limit was known', async () => {
    const proxy = await startProxy(broker().url);
    proxy.refuse();
    const { rabbit } = await watchApp({
      ...shop,
      connection: { url: proxy.url, waitForBroker: false },
      publish: { timeout: '2m' },
    });

    const outcomes = [0, 0, 20_000, 0].map((size) =>
      outcomeOf(rabbit.send('jobs', 0, { headers: { large: 'x'.repeat(size) } })),
    );
    proxy.heal();

    expect(await Promise.all(outcomes)).toEqual(['confirmed', 'confirmed', 'REFUSED', 'confirmed']);
  });

  it('knows the frame limit for retried and parked copies as soon as it can consume', async () => {
    const proxy = await startProxy(broker().url);
    // Fails the publisher's first handshake, so that the consuming connection opens first.
    proxy.when('toBroker', Buffer.from('nestjs-warren publisher'), () => FORCED_CLOSE);
    const { settings } = Configuration.load({ config: { connection: { url: proxy.url } } }, { env: {} });
    const known = deferred<number>();
    const transport: AmqpTransport = new AmqpTransport({
      connection: settings.connection,
      publishBuffer: settings.publish,
      // The app sends this only after the consuming connection has opened.
      topology: () => (known.resolve(transport.frameBytes), []),
      report: () => {},
    });
    onTestFinished(() => transport.close(new AbortController().signal));

    await transport.open();

    expect(await known.promise).toBe(8192);
  });

  it('retries and parks a message whose headers fill a frame, and leaves out only what does not fit', async () => {
    const { rabbit, consumers, eventsOf } = await watchApp(
      onOwn({ queues: { jobs: { retry: { delays: [11] } } } }),
    );
    await consumers.subscribe('jobs', () => Promise.reject(new Error('€'.repeat(1000))));

    for (const size of [7500, 5000, 500])
      await rabbit.send('jobs', size, { headers: { large: 'x'.repeat(size), small: 1 } });

    await expect.poll(() => eventsOf('message.parked')).toHaveLength(3);
    const parked = await (await observe(broker().url)).takeMany(unique('jobs.dlq'), 3);
    const bySize = Object.fromEntries(parked.map(({ text, headers }) => [text, headers]));
    const trimmed = { small: 1, 'x-warren-attempts': 2, 'x-warren-dropped-headers': 'large' };
    expect(bySize).toMatchObject({ 7500: trimmed, 5000: trimmed, 500: { small: 1, large: 'x'.repeat(500) } });
    expect(eventsOf('connection.down')).toEqual([]);
  });

  it('rejects with NOT_SENT the transactions that find no free channel, and commits the others', async () => {
    const { rabbit, eventsOf } = await watchApp(onOwn(shop));

    const outcomes = await Promise.all(
      numbers(100).map((index) => outcomeOf(rabbit.transaction((tx) => tx.send('jobs', index)))),
    );

    expect(distinct(outcomes).toSorted()).toEqual(['NOT_SENT', 'confirmed']);
    expect(await (await observe(broker().url)).count(unique('jobs'))).toBe(
      outcomes.filter((outcome) => outcome === 'confirmed').length,
    );
    expect(eventsOf('connection.down')).toEqual([]);
  });
});

describe('a memory alarm', () => {
  it('fails publishes at their deadline, does not block consumers or process exit, and recovers when it clears', async () => {
    const config = onOwn({ queues: { jobs: {}, waiting: { prefetch: 1 } } });
    const { rabbit, collect, health, becomes, eventsOf } = await watchApp(config);
    const worker = runProgram(['worker'], { ...config, shutdown: { timeout: 200 } });
    for (const index of numbers(5)) await rabbit.send('waiting', index);
    await worker.prints(/ready/);
    const setWatermark = (fraction: string) => broker().ctl('set_vm_memory_high_watermark', fraction);
    await setWatermark('0.000001');
    let relief: Promise<unknown> | undefined;
    onTestFinished(async () => {
      await (relief ?? setWatermark('0.6'));
    });

    // The broker blocks a connection when it next publishes.
    await expect
      .poll(async () => (await outcomeOf(rabbit.send('jobs', 'first', { timeout: 200 })), health().status))
      .toBe('down');
    expect(health().message).toContain('blocked (low on memory)');
    const held = [
      rabbit.send('waiting', -1, { timeout: 200 }),
      rabbit.transaction((tx) => tx.publish('', 'waiting', -2)),
    ];
    expect(await failureOf(held[0]!)).toMatchObject({
      code: 'NOT_SENT',
      message: expect.stringContaining('low on memory'),
    });
    const patient = rabbit.send('waiting', 5, { timeout: '2m' });
    const handled = await collect('waiting');
    await expect.poll(() => handled).toEqual(numbers(5));

    worker.signalAlone('SIGINT');
    expect(await worker.ended).toMatchObject({ code: 0, output: expect.stringMatching(/\nclosed\n$/) });
    expect(await outcomeOf(held[1]!)).toBe('NOT_SENT');

    await (relief = setWatermark('0.6'));
    await patient;
    await becomes('up');
    await expect.poll(() => handled).toEqual(numbers(6));
    expect(eventsOf('connection.unblocked')).toHaveLength(1);
    expect(eventsOf('connection.down')).toEqual([]);
  });

  it('turns the health endpoint down and up again, with an event and a log line for each change', async () => {
    const { app, rabbit, probe, logs } = await startHealthApp({ config: onOwn({}) });
    const events: unknown[] = [];
    app.get(RabbitMonitor).events$.subscribe((event) => events.push(event));

    await broker().ctl('set_vm_memory_high_watermark', 'absolute', '1MB');
    let cleared: Promise<unknown> | undefined;
    const clearAlarm = async () => {
      await (cleared ??= broker().ctl('set_vm_memory_high_watermark', '0.6'));
    };
    onTestFinished(clearAlarm);
    // The broker reports the alarm only to a connection that publishes.
    const publishAndProbe = () => rabbit.send('orders', 1, { timeout: 100 }).then(probe, probe);

    await expect
      .poll(publishAndProbe)
      .toMatchObject(down(/^The publisher connection of "default" is blocked \(low on memory\)$/));
    await clearAlarm();
    await expect.poll(probe).toMatchObject(up);
    expect(events).toEqual([
      { type: 'connection.blocked', connection: 'default', role: 'publisher', reason: 'low on memory' },
      { type: 'connection.unblocked', connection: 'default', role: 'publisher' },
    ]);
    expect(logs.filter((line) => line.includes('The broker '))).toEqual([
      expect.stringMatching(/^warn: The broker blocks publishers: low on memory/),
      'log: The broker accepts publishes again Rabbit',
    ]);
  });
});

describe('retries during a memory alarm', () => {
  it('run inside the process, so that every message is handled before the alarm clears', async () => {
    const config = { publish: { timeout: 1000 }, queues: { jobs: { retry: { delays: [50] } } } };
    const { rabbit, consumers, eventsOf } = await watchApp(onOwn(config));
    await Promise.all(numbers(500).map((id) => rabbit.send('jobs', id, { timeout: '1m' })));
    onTestFinished(async () => {
      await broker().ctl('set_vm_memory_high_watermark', '0.6');
    });
    await broker().ctl('set_vm_memory_high_watermark', '0.000001');
    const handled = new Set<number>();

    await consumers.subscribe<number>('jobs', (id, ctx) =>
      id % 10 === 0 && ctx.attempt === 1 ? ctx.retry() : void handled.add(id),
    );

    await expect.poll(() => handled.size).toBe(500);
    expect(eventsOf('connection.unblocked')).toEqual([]);
    expect(eventsOf('consumer.warning')).toContainEqual(
      expect.objectContaining({ reason: expect.stringMatching(/runs in place.*low on memory/) }),
    );
  });
});

describe("the broker's consumer timeout", () => {
  it('emits an event and turns health down, and then the consumer restarts and receives the message again', async () => {
    const set = (timeout: number, tick: number) =>
      erlang(
        `application:set_env(rabbit, consumer_timeout, ${timeout})`,
        `application:set_env(rabbit, channel_tick_interval, ${tick})`,
      );
    await set(1000, 200);
    onTestFinished(async () => {
      await set(1_800_000, 60_000);
    });
    const { app, rabbit, consumers, eventsOf, health, becomes, close } = await watchApp(onOwn(shop));
    const atLoss = deferred<ReturnType<typeof health>>();
    app.get(RabbitMonitor).events$.subscribe(({ type }) => {
      if (type === 'consumer.lost') atLoss.resolve(health());
    });
    const again = deferred();
    await consumers.subscribe('jobs', (_, ctx) => (ctx.redelivered ? again.resolve() : again.promise));

    await rabbit.send('jobs', 1);

    await again.promise;
    expect(eventsOf('consumer.lost')[0]).toMatchObject({ reason: expect.stringContaining('timed out') });
    expect(await atLoss.promise).toMatchObject({
      status: 'down',
      message: expect.stringContaining('"jobs"'),
    });
    await becomes('up');
    await close();
    expect(await (await observe(broker().url)).count(unique('jobs'))).toBe(0);
  });
});

describe('a wait queue that a policy has made full', () => {
  it('makes the consumer hold a failed message and back off, and accepts the retry when there is room', async () => {
    const waitQueue = unique('delay.v1.wait.1000000');
    await broker().ctl('set_policy', 'full', '[.]wait[.]1000000$', '{"max-length":1}');
    const proxy = await startProxy(broker().url);
    const { rabbit, consumers, eventsOf, close } = await watchApp({
      connection: { url: proxy.url },
      queues: { jobs: { retry: { delays: [1_000_000] } } },
    });
    const observer = await observe(broker().url);
    const runs: number[] = [];
    await consumers.subscribe('jobs', (_, ctx) => (runs.push(performance.now()), ctx.retry()));
    // A quorum queue refuses only once it is past its limit.
    await expect
      .poll(() => outcomeOf(rabbit.send('jobs', 'in the way', { delay: 1_000_000 })))
      .toBe('REFUSED');
    const copies = proxy.tally('toBroker', '"kept"');

    await observer.send(unique('jobs'), 'kept');

    await expect.poll(copies).toBeGreaterThanOrEqual(6);
    // Six tries have pauses of at least 50, 100, 200, 400 and 800 ms between them.
    expect(performance.now() - runs[0]!).toBeGreaterThan(1500);
    await expect
      .poll(() => eventsOf('consumer.warning'))
      .toMatchObject([{ reason: expect.stringContaining('full') }]);
    expect(eventsOf('message.retried')).toEqual([]);
    await (await observer.channel()).purgeQueue(waitQueue);
    await expect.poll(() => eventsOf('message.retried')).toHaveLength(1);
    await close();
    expect((await observer.take(waitQueue)).json).toBe('kept');
    expect([runs.length, await observer.count(unique('jobs'))]).toEqual([1, 0]);
  });
});

describe('a full queue', () => {
  it('receives a retry without a delay through the delay ladder, and its consumer continues', async () => {
    const { rabbit, consumers } = await watchApp(
      onOwn({
        queues: { jobs: { maxLength: 1, overflow: 'reject-publish', prefetch: 1, retry: { delays: [0] } } },
      }),
    );
    const runs: string[] = [];
    await consumers.subscribe<string>('jobs', async (payload, ctx) => {
      if (runs.push(`${payload} ${ctx.attempt}`) > 1) return;
      await rabbit.send('jobs', 'in the way');
      throw new Error('out of stock');
    });

    await rabbit.send('jobs', 'first');

    await expect.poll(() => runs).toEqual(['first 1', 'in the way 1', 'first 2']);
  });
});

describe('permissions', () => {
  const auth = (call: string, ...args: string[]) =>
    `rabbit_auth_backend_internal:${call}(${[...args, 'test'].map((arg) => `<<"${arg}">>`).join(', ')})`;
  const permit = (user: string, { configure = '.*', write = '.*', read = '.*' }) =>
    auth('set_permissions', user, '/', configure, write, read);
  const closeConnections = 'rabbit_networking:close_all_connections("by the test")';
  const connection = (username: string) => ({ username, password: 'secret' });

  it('reports a permission that is revoked while the app runs, and recovers when it is granted again', async () => {
    await erlang(auth('add_user', 'revoked', 'secret'), permit('revoked', {}));
    const config = onOwn({ ...shop, connection: connection('revoked') });
    const { rabbit, collect, health, becomes, eventsOf } = await watchApp(config);
    const handled = await collect('jobs');

    // RabbitMQ caches permissions for each open channel.
    await erlang(permit('revoked', { write: '^$', read: '^$' }), closeConnections);

    await expect
      .poll(() => health().message)
      .toMatch(/"jobs" .*is recovering \(Not allowed to .*permissions/);
    expect(await failureOf(rabbit.publish('shop', 'a', 1))).toMatchObject({
      code: 'REFUSED',
      message: expect.stringContaining('write permission'),
    });
    expect(await failureOf(startApp({ config }))).toMatchObject({ code: 'ACCESS_REFUSED' });
    expect(eventsOf('topology.failed')).toHaveLength(1);

    await erlang(permit('revoked', {}));
    await becomes('up');
    await rabbit.publish('shop', 'a', 2);
    await expect.poll(() => handled).toEqual([2]);

    await erlang(auth('change_password', 'revoked', 'rotated'), closeConnections);
    await expect.poll(() => health().message).toContain('refused the login');
    await erlang(auth('change_password', 'revoked', 'secret'));
    await becomes('up');
  });

  it('refuses only the routing keys that a topic permission forbids', async () => {
    await erlang(
      auth('add_user', 'limited', 'secret'),
      permit('limited', {}),
      auth('set_topic_permissions', 'limited', '/', unique('shop'), '^open', '.*'),
    );
    const { rabbit, collect } = await watchApp(
      onOwn({ ...shop, publish: { timeout: '2m' }, connection: connection('limited') }),
    );
    const handled = await collect('jobs');
    const isOpen = (index: number) => index % 10 !== 5;

    const outcomes = numbers(200).map((index) =>
      outcomeOf(rabbit.publish('shop', isOpen(index) ? 'open' : 'secret', index)),
    );

    expect(await Promise.all(outcomes)).toEqual(
      numbers(200).map((index) => (isOpen(index) ? 'confirmed' : 'REFUSED')),
    );
    await expect.poll(() => distinct(handled)).toEqual(numbers(200).filter(isOpen));
  });
});

describe('kill -9 of the broker', () => {
  it('loses nothing that was confirmed: ready, in a handler, delayed or between two attempts', async () => {
    // The long delay outlasts the test, so its messages are certain to be waiting when the broker dies.
    const [short, long] = [3000, 2_000_000];
    const retry = { delays: [long] };
    const { rabbit, consumers, collect, eventsOf, becomes } = await watchApp(
      onOwn({
        publish: { timeout: '3m' },
        queues: { classic: {}, quorum: { type: 'quorum' }, running: {}, delayed: {}, failing: { retry } },
      }),
    );
    // These declare the ladder's queues.
    await rabbit.send('delayed', -1, { delay: short });
    await rabbit.send('failing', -1, { delay: long });
    const killed = deferred();
    let isAfterKill = false;
    const reruns = { running: new Set(), failing: new Set() };
    await consumers.subscribe('running', (payload, ctx) =>
      ctx.redelivered ? reruns.running.add(payload) : killed.promise,
    );
    await consumers.subscribe('failing', (payload, ctx) => {
      if (ctx.attempt > 1) reruns.failing.add(payload);
      // If an original's ack is lost with the broker, its redelivery could hide the loss of the retry copy.
      else if (!isAfterKill) ctx.retry();
    });
    const twenty = (queue: string, delay?: number, from = 0) =>
      numbers(20, from).map((index) => rabbit.send(queue, index, { delay }));
    const confirmed = { classic: [] as number[], quorum: [] as number[] };
    let next = 0;
    const keepSending = async (queue: keyof typeof confirmed) => {
      while (!isAfterKill) {
        const index = next++;
        await rabbit.send(queue, index);
        confirmed[queue].push(index);
      }
    };
    await Promise.all([...twenty('running'), ...twenty('delayed', long), ...twenty('failing')]);
    await expect.poll(() => eventsOf('message.retried')).toHaveLength(20);
    const load = numbers(10).flatMap(() => [keepSending('classic'), keepSending('quorum')]);
    await expect.poll(() => Math.min(confirmed.classic.length, confirmed.quorum.length)).toBeGreaterThan(30);
    await Promise.all(twenty('delayed', short, 20));

    await broker().kill();
    isAfterKill = true;
    killed.resolve();
    await becomes('down');
    await broker().restart();

    await Promise.all(load);
    await becomes('up');
    const observer = await observe(broker().url);
    const waitQueue = unique(`delay.v1.wait.${long}`);
    const waiting = 1 + 20 + 20;
    await expect.poll(() => observer.count(waitQueue)).toBe(waiting);
    // RabbitMQ dead-letters a rejected message from a wait queue exactly like an expired one.
    const channel = await observer.channel();
    for (const _ of numbers(waiting))
      channel.reject((await channel.get(waitQueue)) || expect.unreachable('The wait queue is empty'), false);
    const [classic, quorum, delayed] = [
      await collect('classic'),
      await collect('quorum'),
      await collect('delayed'),
    ];
    const missing = (all: number[], found: Iterable<unknown>) =>
      all.filter((index) => !new Set(found).has(index));
    await expect
      .poll(
        () => [
          missing(confirmed.classic, classic),
          missing(confirmed.quorum, quorum),
          missing(numbers(40), delayed),
          ...[reruns.running, reruns.failing].map((found) => missing(numbers(20), found)),
        ],
        { timeout: 60_000 },
      )
      .toEqual([[], [], [], [], []]);
  }, 400_000);
});
