import { Injectable } from '@nestjs/common';
import { RabbitAdmin, Subscribe, type QueueConfig, type RabbitContext } from 'nestjs-warren';
import { describe, expect, it } from 'vitest';
import { eventually, startProxy } from '../../support/index.js';
import { testVhost, upTo } from '../../support/test-vhost.js';

const TRACE = '00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01';

@Injectable()
class Orders {
  failing = true;
  readonly seen: RabbitContext[] = [];

  @Subscribe('orders')
  handle(_: unknown, ctx: RabbitContext) {
    this.seen.push(ctx);
    if (this.failing) throw new Error('Out of \u001b[31mstock');
  }
}

/** A queue with `count` parked messages, whose ids are m0, m1 and so on. */
async function parked(count: number, orders: QueueConfig = {}) {
  const here = await testVhost({ queues: { orders: { retry: false, ...orders } } });
  const { app } = await here.startApp();
  const channel = await here.broker.channel();
  if (!(await here.broker.queueExists('orders.dlq'))) await channel.assertQueue('orders.dlq');
  await here.fill('orders.dlq', count, (n) => ({
    messageId: `m${n}`,
    headers: { 'x-warren-queue': 'orders', 'x-exception-message': n % 2 ? 'odd' : 'even' },
  }));
  return { ...here, deadLetters: app.get(RabbitAdmin).deadLetters('orders') };
}

describe('warren dlq', () => {
  it('lists what a handler parked, and replays it to that queue alone as a first attempt', async () => {
    const bindings = [{ exchange: 'events', routingKey: '#' }];
    const { warren, startApp, broker } = await testVhost({
      exchanges: { events: {} },
      queues: { orders: { bindings, retry: { delays: [10] } }, audit: { bindings } },
    });
    const { app, rabbit } = await startApp(Orders);
    const options = { messageId: 'o-1', headers: { traceparent: TRACE } };
    await rabbit.publish('events', 'order.placed', { id: 1 }, options);
    await expect.poll(() => broker.count('orders.dlq')).toBe(1);

    expect((await warren('dlq', 'list', 'orders')).stdout.split('\n')).toEqual([
      expect.stringMatching(/^o-1 {2}\S+, 2 attempts, \d+m?s ago, key "order.placed"$/),
      '  Out of \\u001b[31mstock',
      '  {"id":1}',
      '1 message from "orders" in "orders.dlq".',
      '',
    ]);
    expect((await warren('dlq', 'list', 'orders', '--json')).json()).toMatchObject([
      { messageId: 'o-1', queue: 'orders', exchange: 'events', attempts: 2, body: '{"id":1}' },
    ]);

    const orders = app.get(Orders);
    orders.failing = false;
    expect((await warren('dlq', 'replay', 'orders', '--json')).json()).toEqual({ replayed: 1 });
    await expect.poll(() => orders.seen).toHaveLength(3);
    const { messageId, attempt, exchange, routingKey, headers } = orders.seen[2]!;
    expect([messageId, attempt, exchange, routingKey]).toEqual(['o-1', 1, 'events', 'order.placed']);
    expect(headers.traceparent).toBe(TRACE);
    expect([await broker.count('orders.dlq'), await broker.count('audit')]).toEqual([0, 1]);
  });

  it.each(['classic', 'quorum'] as const)(
    'leaves a %s queue as it was, however often it lists',
    async (type) => {
      const { warren, deadLetters, drain } = await parked(700, { type });

      // More often than RabbitMQ 4's default delivery limit.
      for (const round of upTo(22)) {
        const limit = [1, 300, 700][round % 3]!;
        const ids = (await deadLetters.list({ limit })).map(({ messageId }) => messageId);
        expect(ids).toEqual(upTo(limit).map((n) => `m${n}`));
      }
      expect((await warren('dlq', 'list', 'orders', '--json')).json()).toHaveLength(700);

      expect(await drain('orders.dlq')).toEqual(upTo(700));
    },
  );

  it.each(['classic', 'quorum'] as const)('selects by id, text and number in a %s queue', async (type) => {
    const { warren, deadLetters, drain } = await parked(10, { type });

    expect((await warren('dlq', 'replay', 'orders', '--id', 'm7', '--id', 'm2')).code).toBe(0);
    const discarded = await warren('dlq', 'discard', 'orders', '--match', 'odd', '--limit', '2', '--yes');
    expect(discarded.stdout).toBe('Discarded 2 messages.\n');
    expect(await deadLetters.replay({ match: 'even', limit: 1 })).toBe(1);
    expect(await deadLetters.discard({ id: 'm8' })).toBe(1);

    expect(await drain('orders')).toEqual([2, 7, 0]);
    expect(await drain('orders.dlq')).toEqual([4, 5, 6, 9]);
  });

  it('refuses a selection that would accidentally match everything', async () => {
    const { warren, deadLetters, broker } = await parked(2);

    for (const selection of [{ id: undefined }, { ids: ['m1'] }, { match: '' }, { limit: -1 }, 'm1']) {
      await expect(deadLetters.discard(selection as never)).rejects.toMatchObject({ code: 'INVALID_CONFIG' });
    }
    expect((await warren('dlq', 'discard', 'orders', '--id', '', '--yes')).code).toBe(2);
    expect(await broker.count('orders.dlq')).toBe(2);
  });

  it('ends a replay whose messages fail again at once', async () => {
    const { warren, startApp, broker } = await parked(600);
    const orders = (await startApp(Orders)).app.get(Orders);

    expect((await warren('dlq', 'replay', 'orders', '--json')).json()).toEqual({ replayed: 600 });

    await expect.poll(() => broker.count('orders.dlq')).toBe(600);
    expect(orders.seen).toHaveLength(600);
  });

  it('keeps a message parked when the queue rejects its replay', async () => {
    const { warren, drain } = await parked(5, { maxLength: 2, overflow: 'reject-publish' });

    const { code, stderr } = await warren('dlq', 'replay', 'orders');

    expect(code).toBe(2);
    expect(stderr).toContain('Replayed 2 before this error; the others are still parked');
    expect([await drain('orders'), await drain('orders.dlq')]).toEqual([
      [0, 1],
      [2, 3, 4],
    ]);
  });

  it.each([{ maxLength: 2 }, { maxLengthBytes: 2 }])(
    'never replays past %j, where the queue would drop its oldest',
    async (limit) => {
      const { warren, deadLetters, broker, drain } = await parked(9, limit);

      expect(await warren('dlq', 'replay', 'orders')).toMatchObject({
        code: 2,
        stderr: expect.stringMatching(/at its length limit.*Replayed 2 before this error/),
      });
      expect(await drain('orders')).toEqual([0, 1]);

      const channel = await broker.channel();
      const handled: number[] = [];
      await channel.prefetch(1);
      await channel.consume('orders', (message) => {
        handled.push(Number(message?.content));
        if (message) channel.ack(message);
      });
      expect(await deadLetters.replay()).toBe(7);
      await expect.poll(() => handled).toEqual(upTo(9).slice(2));
    },
  );

  it('keeps the parked copies when the connection ends before the confirm', async () => {
    const { startWarren, url, broker } = await parked(5);
    const proxy = await startProxy(url);
    proxy.when('toBroker', 'x-warren-queue', () => proxy.swallow('toClient'));

    const { ended } = startWarren(['dlq', 'replay', 'orders', '--url', proxy.url]);
    await expect.poll(() => broker.count('orders')).toBeGreaterThan(0);
    proxy.cut();

    expect((await ended).code).toBe(2);
    await expect.poll(() => broker.count('orders.dlq')).toBe(5);
  });

  it('handles what the broker dead-lettered, with --url and no file', async () => {
    const { warren, broker, url, start } = await parked(0, { type: 'quorum' });
    await broker.send('orders', Buffer.of(255), { messageId: 'late', expiration: 1 });
    await expect.poll(() => broker.count('orders.dlq')).toBe(1);
    await start(['rm', 'rabbit.yaml']).ended;

    const [letter] = (await warren('dlq', 'list', 'orders', '--url', url, '--json')).json();
    await warren('dlq', 'replay', 'orders', '--url', url);

    expect(letter).toMatchObject({
      queue: 'orders',
      reason: 'expired',
      body: '/w==',
      bodyEncoding: 'base64',
    });
    expect(Date.parse(letter.failedAt)).toBeGreaterThan(Date.now() - 600_000);
    const { properties, headers } = await broker.take('orders');
    expect(properties).toMatchObject({ messageId: 'late', expiration: undefined });
    expect(headers).not.toHaveProperty('x-death');
  });

  it("leaves another queue's messages in a shared parking queue", async () => {
    const { warren, broker, fill, drain } = await testVhost({
      queues: { a: { parkIn: 'failed' }, b: { parkIn: 'failed' } },
    });
    for (const queue of ['a', 'failed']) await (await broker.channel()).assertQueue(queue);
    await fill('failed', 6, (n) => ({ headers: n < 5 ? { 'x-warren-queue': n % 2 ? 'a' : 'b' } : {} }));

    await warren('dlq', 'replay', 'a');

    expect(await drain('a')).toEqual([1, 3]);
    expect(await drain('failed')).toEqual([0, 2, 4, 5]);
    expect(await warren('dlq', 'list', 'failed')).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('Pass the queue whose failed messages it holds'),
    });
  });

  it('discards only with --yes or a yes, and spares what is parked while it asks', async () => {
    const { warren, onTerminal, broker, drain } = await parked(3);
    const answer = async (text: string, env: NodeJS.ProcessEnv, meanwhile?: () => Promise<void>) => {
      const { child, output, ended } = onTerminal(['dlq', 'discard', 'orders'], env);
      await eventually(() => expect(output.stdout).toContain('[y/N]'));
      await meanwhile?.();
      child.stdin.write(`${text}\n`);
      return ended;
    };

    const piped = await warren('dlq', 'discard', 'orders');
    const declined = await answer('', {});
    const accepted = await answer('y', {}, () => broker.send('orders.dlq', 99));

    expect(piped).toMatchObject({
      code: 2,
      stderr: expect.stringMatching(/permanently deletes 3 messages.*--yes/s),
    });
    expect(declined).toMatchObject({ code: 2, stdout: expect.stringContaining('Nothing was discarded') });
    expect(accepted).toMatchObject({ code: 0, stdout: expect.stringMatching(/Discarding .*100%/) });
    expect(await drain('orders.dlq')).toEqual([99]);
  });

  it('does not discard a newly parked message in place of a counted one that was removed', async () => {
    const { onTerminal, broker, drain } = await parked(2);
    const { child, output, ended } = onTerminal(['dlq', 'discard', 'orders']);
    await eventually(() => expect(output.stdout).toContain('[y/N]'));
    await (await broker.channel()).get('orders.dlq', { noAck: true });
    await broker.send('orders.dlq', 99);
    child.stdin.write('y\n');

    expect((await ended).stdout).toContain('Discarded 1 message.');
    expect(await drain('orders.dlq')).toEqual([99]);
  });

  it('colours a terminal, unless NO_COLOR is set', async () => {
    const { onTerminal } = await parked(1);
    const list = async (env = {}) => (await onTerminal(['dlq', 'list', 'orders'], env).ended).stdout;

    expect(await list()).toContain('\u001b[1mm0');
    expect(await list({ NO_COLOR: '1' })).toMatch(/^m0 {2}no reason given/);
  });
});
