import { describe, expect, it } from 'vitest';
import { AT_LEAST_ONCE } from '../../../src/topology/declaration.js';
import { eventually, startProxy } from '../../support/index.js';
import { keepPublishing, migrate, oldQueue } from './queue-to-migrate.js';
import { api, managed, type TestVhost, upTo } from '../../support/test-vhost.js';

const changed = { messageTtl: '1h' } as const;

async function expectRefusal({ warren, definitions }: TestVhost, args: string[], why: string) {
  const before = await definitions();
  expect(await warren(...args)).toMatchObject({ code: 2, stderr: expect.stringContaining(why) });
  expect(await definitions()).toEqual(before);
}

describe('warren migrate refuses, and changes nothing,', () => {
  it('without a way to know the bindings, without a yes, and for a queue that the file lacks', async () => {
    const here = await oldQueue(changed);

    await expectRefusal(here, ['migrate', 'orders', '--yes'], 'or --bindings-in-file');
    await expectRefusal(here, ['migrate', 'orders', ...managed], 'Pass --yes');
    await expectRefusal(here, ['migrate', 'order', '--yes', ...managed], 'is not in the configuration');
    await here.broker.deleteQueue('orders');
    await expectRefusal(here, migrate, '"warren apply" declares it');
  });

  it('while a consumer is attached', async () => {
    const here = await oldQueue(changed);
    await (await here.broker.channel()).consume('orders', () => {});

    await expectRefusal(here, migrate, 'it has 1 consumer');
  });

  it.each(['classic', 'quorum'])('while a cancelled consumer holds messages of a %s queue', async (type) => {
    const here = await oldQueue(changed, { arguments: { 'x-queue-type': type } });
    await here.fill('orders', 3);
    const channel = await here.broker.channel();
    let held = 0;
    const { consumerTag } = await channel.consume('orders', () => held++);
    await expect.poll(() => held).toBe(3);
    await channel.cancel(consumerTag);

    await expectRefusal(
      here,
      migrate,
      type === 'classic' ? 'has not acked 3 of its messages' : 'it has 1 consumer',
    );
  });

  it('while a quorum queue keeps dead letters that no queue has accepted', async () => {
    const here = await oldQueue(changed, {
      messageTtl: 1,
      deadLetterExchange: 'amq.direct',
      arguments: { 'x-queue-type': 'quorum', ...AT_LEAST_ONCE },
    });
    await here.fill('orders', 2);
    const totals = `queues/${here.vhost}?disable_stats=true&enable_queue_totals=true`;
    await expect
      .poll(() => api('GET', totals))
      .toContainEqual(expect.objectContaining({ name: 'orders', messages: 2, messages_ready: 0 }));

    await expectRefusal(here, migrate, 'no queue has accepted 2 of its dead letters');
  });

  it('while another migration of the queue runs, and when a consumer starts during the confirmation prompt', async () => {
    const here = await oldQueue(changed);
    const first = here.onTerminal(['migrate', 'orders', ...managed]);
    await eventually(() => expect(first.output.stdout).toContain('[y/N]'));

    await expectRefusal(here, migrate, 'another migration of it is running');

    await (await here.broker.channel()).consume('orders', () => {});
    first.child.stdin.write('y\n');
    expect(await first.ended).toMatchObject({
      code: 2,
      stdout: expect.stringContaining('it has 1 consumer'),
    });
    expect(await here.names('queues')).toEqual(['orders']);
  });

  it.each([
    ['it has 20 messages, and maxLength is 19', { maxLength: 19 }, {}],
    ['it has 30 bytes, and maxLengthBytes is 29', { maxLengthBytes: 29 }, {}],
    ['it is auto-delete', changed, { autoDelete: true }],
    ['it is a stream', changed, { arguments: { 'x-queue-type': 'stream' } }],
  ])('when %s', async (why, wanted, old) => {
    const here = await oldQueue(wanted, old);
    await here.fill('orders', 20);

    await expectRefusal(here, migrate, why);

    await expect.poll(() => here.broker.count('orders')).toBe(20);
  });

  it('when the broker does not accept the new settings', async () => {
    const here = await oldQueue({ arguments: { 'x-queue-leader-locator': 'nowhere' } });

    await expectRefusal(here, migrate, 'No message was moved');
  });
});

describe('warren migrate stops half way, and loses nothing,', () => {
  it('while something sends directly to the queue', async () => {
    const here = await oldQueue(changed);
    const stop = keepPublishing(here, 0, '', 'orders');

    const { code, stderr } = await here.warren(...migrate);
    const sent = await stop();

    expect(code).toBe(2);
    expect(stderr).toMatch(/--despite-sends.*Run the same command again/s);
    expect((await here.warren('diff')).stdout).toMatch(/migrating +queue "orders"/);
    expect(await here.warren(...migrate)).toMatchObject({ code: 0 });
    expect(await here.drain('orders')).toEqual(upTo(sent));
  });

  it('when a quorum queue, which drops what is read too often, has more bytes than the new limit', async () => {
    const old = { arguments: { 'x-queue-type': 'quorum', 'x-delivery-limit': 0 } };
    const { warren, fill, drain, configure } = await oldQueue({ maxLengthBytes: 29 }, old);
    await fill('orders', 20);

    expect(await warren(...migrate)).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('it has 30 bytes, and maxLengthBytes is 29. Raise the limit'),
    });

    await configure({ queues: { orders: { maxLengthBytes: 30 } } });
    expect(await warren(...migrate)).toMatchObject({ code: 0 });
    expect(await drain('orders')).toEqual(upTo(20));
  });

  it('when its connection is lost', async () => {
    const { warren, url, fill, drain } = await oldQueue(changed);
    await fill('orders', 600);
    const proxy = await startProxy(url);
    proxy.when('toBroker', 'x-warren-moved-from', proxy.cut);

    expect(await warren(...migrate, '--url', proxy.url)).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('The migration is unfinished'),
    });

    expect(await warren(...migrate)).toMatchObject({ code: 0 });
    expect([...new Set(await drain('orders'))]).toEqual(upTo(600));
  });
});

describe('warren migrate --despite-sends', () => {
  it('finishes while something sends directly to the queue, and keeps what was there', async () => {
    const here = await oldQueue(changed);
    await here.fill('orders', 100);
    const stop = keepPublishing(here, 100, '', 'orders');

    await here.warren(...migrate, '--despite-sends');
    await stop().catch(() => {});

    expect(await here.warren('diff', ...managed)).toMatchObject({ code: 0 });
    expect((await here.drain('orders')).filter((n) => n < 100)).toEqual(upTo(100));
  });
});
