import { Logger } from '@nestjs/common';
import { RabbitConsumers, type RabbitEvent, RabbitMonitor } from 'nestjs-warren';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { deferred } from '../../../src/util/async.js';
import { handlerOf } from '../../support/handler-provider.js';
import { observe, startApp, startProxy, unique } from '../../support/index.js';

/** An app on a proxy, with the events from its very start, and the module's own lines of the log. */
async function start(run: (payload: any) => unknown = () => {}, orders = {}) {
  const proxy = await startProxy();
  const events: RabbitEvent[] = [];
  let completed = false;
  const started = await startApp({
    config: { connection: { url: proxy.url }, queues: { orders: { retry: false, ...orders }, mail: {} } },
    providers: [handlerOf('orders', run), handlerOf('mail', () => {})],
    beforeInit: (app) =>
      app
        .get(RabbitMonitor)
        .events$.subscribe({ next: (event) => events.push(event), complete: () => (completed = true) }),
  });
  const monitor = started.app.get(RabbitMonitor);
  const states = () =>
    [...monitor.status().connections, ...monitor.status().consumers].map(({ state }) => state);
  return {
    ...started,
    proxy,
    monitor,
    events,
    states,
    completed: () => completed,
    lines: () => started.logs.filter((line) => line.endsWith(' Rabbit')).map((line) => line.slice(0, -7)),
    /** Lasts for several attempts to connect. */
    outage: async () => {
      const attempts = proxy.attempts();
      proxy.refuse();
      proxy.cut();
      await expect.poll(proxy.attempts).toBeGreaterThan(attempts + 4);
      expect(states()).toEqual(['down', 'down', 'recovering', 'recovering']);
      proxy.heal();
      await expect.poll(states).toEqual(['up', 'up', 'running', 'running']);
    },
  };
}

const fail = () => Promise.reject(new Error('No database'));
const START = 'log: Consuming "orders" (Handlers.handle), "mail" (Handlers.handle)';

describe('the monitor', () => {
  it('emits each lifecycle event of a connection and a consumer once, and completes', async () => {
    const { app, events, outage, close, completed, states } = await start();
    const about = (subject: string) =>
      events.filter((event: any) => (event.role ?? event.queue) === subject).map(({ type }) => type);

    await outage();
    await app.get(RabbitConsumers).pause('orders');
    await app.get(RabbitConsumers).resume('orders');
    expect(completed()).toBe(false);
    await close();

    for (const role of ['publisher', 'consumer'])
      expect(about(role)).toEqual(['connection.up', 'connection.down', 'connection.up']);
    expect(about('orders')).toEqual(
      ['started', 'lost', 'started', 'paused', 'started', 'stopped'].map((step) => `consumer.${step}`),
    );
    expect(states()).toEqual(['closed', 'closed', 'stopped', 'stopped']);
    expect(completed()).toBe(true);
  });

  it('emits each retry and park, with the error itself', async () => {
    const error = new Error('No database');
    const { rabbit, events } = await start(() => Promise.reject(error), { retry: { delays: [0] } });

    const { messageId } = await rabbit.send('orders', 1);

    const failure = { connection: 'default', queue: 'orders', messageId, cause: 'No database', error };
    await expect
      .poll(() => events.filter(({ type }) => type.startsWith('message.')))
      .toEqual([
        { ...failure, type: 'message.retried', attempts: 1, delay: 0 },
        { ...failure, type: 'message.parked', attempts: 2, reason: 'exhausted' },
      ]);
  });

  it('counts the handlers that run and the messages that wait', async () => {
    const release = deferred();
    const { rabbit, monitor } = await start(() => release.promise, { concurrency: 2 });
    const orders = () => monitor.status().consumers[0];

    await Promise.all([1, 2, 3, 4, 5].map((n) => rabbit.send('orders', n)));

    await expect.poll(orders).toMatchObject({ queue: 'orders', running: 2, waiting: 3 });
    release.resolve();
    await expect.poll(orders).toMatchObject({ running: 0, waiting: 0 });
  });

  it('completes after a start that failed', async () => {
    const completed = vi.fn();

    const failed = startApp({
      providers: [handlerOf('unknown', () => {})],
      beforeInit: (app) => app.get(RabbitMonitor).events$.subscribe({ complete: completed }),
    });

    await expect(failed).rejects.toMatchObject({ code: 'INVALID_CONFIG' });
    expect(completed).toHaveBeenCalledOnce();
  });
});

describe('the log', () => {
  it('has one line from start to shutdown in a healthy app', async () => {
    const handled = deferred();
    const { rabbit, close, lines } = await start(handled.resolve);

    await rabbit.send('orders', 1);
    await handled.promise;
    await close();

    expect(lines()).toEqual([START]);
  });

  it('has one line for an outage and one for its end, however many consumers and attempts', async () => {
    const { outage, lines } = await start();

    await outage();
    await outage();

    const pair = [
      expect.stringMatching(/^warn: Lost the connection to 127\.0\.0\.1:\d+: .* Trying again/),
      expect.stringMatching(/^log: Connected to 127\.0\.0\.1:\d+, after [\d.]+ s without RabbitMQ$/),
    ];
    expect(lines()).toEqual([START, ...pair, ...pair]);
  });

  it('has one line for a consumer that dies and one for its recovery', async () => {
    const { lines } = await start();

    await (await observe()).deleteQueue(unique('orders'));

    await expect
      .poll(lines)
      .toEqual([
        START,
        expect.stringMatching(/^warn: The consumer of queue "orders" is down/),
        'log: The consumer of queue "orders" is back',
      ]);
  });

  it('has one line for a consumer that cannot come back after an outage', async () => {
    const { proxy, lines, states } = await start();
    const broker = await observe();
    proxy.refuse();
    proxy.cut();
    await expect.poll(() => broker.consumers(unique('orders'))).toBe(0);
    const channel = await broker.channel();
    const { consumerTag } = await channel.consume(unique('orders'), () => {}, { exclusive: true });

    proxy.heal();

    await expect
      .poll(lines)
      .toContainEqual(expect.stringMatching(/^warn: The consumer of queue "orders" is down.*exclusive/));
    await channel.cancel(consumerTag);
    await expect.poll(states).toEqual(['up', 'up', 'running', 'running']);
    expect(lines().filter((line) => line.includes('The consumer'))).toHaveLength(2);
  });

  it('has one line for each park, with queue, id and cause, and never the payload', async () => {
    const { lines, logs } = await start(fail, { concurrency: 1 });
    const broker = await observe();

    await broker.send(unique('orders'), { card: 'private' }, { messageId: 'a\n\u001b[2J' });
    await broker.take(unique('orders.dlq'));
    await broker.send(unique('orders'), Buffer.from('private, and not JSON'));

    await expect
      .poll(lines)
      .toEqual([
        START,
        expect.stringContaining(
          'error: Parked message "a\\n\\u001b[2J" of queue "orders" (exhausted, attempts: 1): No database, at ',
        ),
        expect.stringMatching(
          /^error: Parked message without an id of queue "orders" \(undecodable.* not JSON/,
        ),
      ]);
    expect(logs.join()).not.toContain('private');
  });

  it('throttles a burst of lines, and counts every suppressed one', async () => {
    const { rabbit, lines, events, close } = await start(fail, { prefetch: 100 });

    await Promise.all(Array.from({ length: 300 }, (_, n) => rabbit.send('orders', n)));
    await expect.poll(() => events.filter(({ type }) => type === 'message.parked')).toHaveLength(300);
    await close();

    const counts = lines()
      .slice(1)
      .map((line) => (line.startsWith('error: Parked') ? 1 : Number(/(\d+) more parked/.exec(line)![1])));
    expect(counts.length).toBeLessThan(50);
    expect(counts.reduce((sum, count) => sum + count)).toBe(300);
  });

  it('may throw without harm to a message', async () => {
    const { rabbit, events } = await start(fail);
    const broken = vi.spyOn(Logger.prototype, 'error').mockImplementation(() => {
      throw new Error('The disk is full');
    });
    onTestFinished(() => broken.mockRestore());

    await rabbit.send('orders', 1);

    await expect.poll(() => events.at(-1)).toMatchObject({ type: 'message.parked' });
    expect(broken).toHaveBeenCalledOnce();
  });
});
