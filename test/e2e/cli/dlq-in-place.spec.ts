import { RabbitAdmin, RabbitMonitor, type RabbitConfig } from 'nestjs-warren';
import { describe, expect, it } from 'vitest';
import { startFrameProxy } from '../../support/frame-proxy.js';
import { method, methodFrame, shortString } from '../../support/frames.js';
import { asUser, setPolicy } from './doctor-helpers.js';
import { managed, testVhost, upTo } from '../../support/test-vhost.js';

const READ_ONLY = { configure: '^$', write: '^$', read: '^orders\\.dlq$' };

const orders = { type: 'quorum', retry: false } as const;

/** Three parked messages, whose ids are m0, m1 and m2. */
async function parked(queues: RabbitConfig['queues'] = { orders }) {
  const here = await testVhost({ queues });
  await here.warren('apply');
  await here.fill('orders.dlq', 3, (n) => ({ messageId: `m${n}` }));
  return here;
}

/** Returns CLI options that connect through a proxy, which reports the broker's version as RabbitMQ 4.3. */
async function asVersion43(url: string) {
  const proxy = await startFrameProxy(url);
  proxy.rules.toClient = (frame) => {
    if (!frame.is(method(10, 10))) return undefined;
    const text = frame.bytes
      .toString('latin1')
      .replace(/(?<=versionS\0\0\0.)\d\.\d+/s, (found) => '4.3'.padStart(found.length, '0'));
    return Buffer.from(text, 'latin1');
  };
  return ['--url', proxy.url];
}

describe('a quorum parking queue whose messages cannot be copied', () => {
  it('is listed and discarded from by a user who may only read it, with one warning', async () => {
    const here = await parked();
    const [, url] = await asUser(here, READ_ONLY);

    const discarded = await here.warren('dlq', 'discard', 'orders', '--id', 'm1', '--yes', '--url', url!);

    expect(discarded.code).toBe(0);
    expect(discarded.stderr.match(/no write permission on amq\.default.*in place/g)).toHaveLength(1);

    await here.configure({ connection: { url }, declare: false, queues: { orders } });
    const { app } = await here.startApp();
    const warnings: string[] = [];
    app.get(RabbitMonitor).events$.subscribe((event) => {
      if (event.type === 'broker.warning') warnings.push(event.reason);
    });
    const deadLetters = app.get(RabbitAdmin).deadLetters('orders');

    expect(await deadLetters.list()).toMatchObject([{ messageId: 'm0' }, { messageId: 'm2' }]);
    expect(await deadLetters.discard({ id: 'm0' })).toBe(1);
    expect(warnings.filter((reason) => reason.includes('in place'))).toHaveLength(1);
    expect(await here.drain('orders.dlq')).toEqual([2]);
  });

  it('is not touched under a delivery limit that the management API shows, except with --in-place', async () => {
    const here = await parked();
    await setPolicy(here, 'limit', '^orders', { 'delivery-limit': 1 });
    const list = ['dlq', 'list', 'orders', '--json', ...managed, ...(await asUser(here, READ_ONLY))];

    for (const _ of upTo(2)) {
      expect(await here.warren(...list)).toMatchObject({
        code: 2,
        stderr: expect.stringContaining('delivery limit of 1'),
      });
    }
    expect((await here.warren(...list, '--in-place')).json()).toHaveLength(3);

    expect(await here.drain('orders.dlq')).toEqual(upTo(3));
  });

  it('is read while the broker blocks publishers', async () => {
    const { warren, url, drain } = await parked();
    const proxy = await startFrameProxy(url);
    proxy.rules.toBroker = (frame) => {
      if (!frame.is(method(60, 40))) return undefined;
      frame.answer(methodFrame(0, method(10, 60), shortString('low on memory')));
      return new Promise(() => {});
    };

    const discarded = await warren('dlq', 'discard', 'orders', '--id', 'm1', '--yes', '--url', proxy.url);

    expect(discarded).toMatchObject({ code: 0, stderr: expect.stringMatching(/low on memory.*in place/) });
    expect(await drain('orders.dlq')).toEqual([0, 2]);
  });
});

describe('a broker that counts headers toward max-length-bytes', () => {
  const limited = { type: 'quorum', maxLengthBytes: 3, overflow: 'drop-head' } as const;

  it('gets no copies in a parking queue that would drop messages for them', async () => {
    const { warren, url, broker } = await parked({ orders, 'orders.dlq': limited });

    const listed = await warren('dlq', 'list', 'orders', ...(await asVersion43(url)));

    expect(listed).toMatchObject({ code: 0, stderr: expect.stringMatching(/max-length-bytes.*in place/) });
    const first = await (await broker.channel()).get('orders.dlq');
    expect(first && first.properties.headers).not.toHaveProperty('x-warren-read');
  });

  it('gets no replay or migration into a queue that has room only for the bodies', async () => {
    const { warren, url, configure, fill } = await parked({ orders: { ...orders, ...limited }, jobs: {} });
    await fill('jobs', 3);
    await configure({ queues: { orders: { ...orders, ...limited }, jobs: limited } });
    const newer = await asVersion43(url);

    expect((await warren('dlq', 'replay', 'orders', ...newer)).stderr).toContain('at its length limit');
    const migrated = await warren('migrate', 'jobs', '--yes', '--bindings-in-file', ...newer);
    expect(migrated.stderr).toContain('maxLengthBytes is 3');
  });
});
