import { randomBytes } from 'node:crypto';
import type { RabbitConfig } from 'nestjs-warren';
import { describe, expect, it, onTestFinished } from 'vitest';
import { startProxy } from '../../support/index.js';
import { api, managed, managementUrl, testVhost } from '../../support/test-vhost.js';

const shop: RabbitConfig = {
  exchanges: { events: {} },
  queues: {
    orders: { messageTtl: '1m', maxLength: 10, bindings: [{ exchange: 'events', routingKey: 'order.*' }] },
  },
};

/** Declares an outdated version of the shop's topology, plus a binding and a queue that are not in the file. */
async function drifted() {
  const here = await testVhost(shop);
  const channel = await here.broker.channel();
  await channel.assertExchange('events', 'direct');
  await channel.assertQueue('orders', { messageTtl: 5000, arguments: { 'x-team': 'blue' } });
  await channel.bindQueue('orders', 'events', 'old');
  await channel.assertQueue('stray\u001b[2J');
  return here;
}

describe('warren diff', () => {
  it('finds what is missing, and declares none of it', async () => {
    const { warren, names } = await testVhost(shop);

    const { code, stdout } = await warren('diff');

    expect(code).toBe(1);
    expect(stdout).toMatch(/missing +exchange "events"\nmissing +queue "orders"\n2 differences/);
    expect(stdout).toContain('Not checked without --management-url: bindings, extra objects, policies');
    expect([await names('queues'), await names('exchanges')]).toEqual([[], []]);
  });

  it('finds every mismatched argument over AMQP, though the broker names one at a time', async () => {
    const { warren, definitions } = await drifted();
    const before = await definitions();

    const { code, json } = await warren('diff', '--json');

    expect(code).toBe(1);
    expect(json().drift).toMatchObject([
      { name: 'events', differences: [{ setting: 'type', wanted: 'topic', found: 'direct' }] },
      { name: 'orders', problem: 'different' },
    ]);
    expect(new Set(json().drift[1].differences)).toEqual(
      new Set([
        { setting: 'x-message-ttl', wanted: 60_000, found: 5000 },
        { setting: 'x-max-length', wanted: 10, found: null },
      ]),
    );
    expect(await definitions()).toEqual(before);
  });

  it('sees bindings, extra objects and policies through the management API', async () => {
    const { warren, vhost } = await drifted();
    await api('PUT', `policies/${vhost}/cap`, { pattern: '^orders$', definition: { 'max-length': 5 } });
    const { rabbitmq_version: version } = await api('GET', 'overview');
    const effect = version.startsWith('3.') ? '' : ': {"max-length":5}';

    const { code, stdout } = await warren('diff', ...managed);

    expect(code).toBe(1);
    expect(stdout.replace(/ +/g, ' ').split('\n')).toEqual(
      expect.arrayContaining([
        ' messageTtl (x-message-ttl) is 5s on the broker, and 1m in the file',
        ' x-team is "blue" on the broker, and not set in the file',
        'missing binding from exchange "events" to queue "orders" with key "order.*"',
        'extra binding from exchange "events" to queue "orders" with key "old"',
        'extra queue "stray\\u001b[2J"',
        `policy "cap" on queue "orders"${effect}`,
        '5 differences.',
      ]),
    );
    expect((await warren('diff', ...managed, '--ignore-extra')).stdout).not.toContain('stray');
  });

  it('finds no differences with a running app, its delay ladder and its perInstance queue', async () => {
    const { warren, startApp } = await testVhost({
      exchanges: { events: {}, scans: { type: 'headers' } },
      queues: {
        orders: { type: 'quorum', bindings: [{ exchange: 'events', routingKey: '#' }] },
        pdf: { bindings: [{ exchange: 'scans', headers: { format: 'pdf', 'x-pages': 2 }, match: 'any' }] },
        cache: { perInstance: true, bindings: [{ exchange: 'events', routingKey: '#' }] },
      },
    });
    const { rabbit } = await startApp();
    await rabbit.publish('events', 'later', {}, { delay: '1s' });

    expect(await warren('diff')).toMatchObject({ code: 0 });
    expect(await warren('diff', ...managed)).toMatchObject({ code: 0, stdout: 'No differences.\n' });
  });

  it('also requires the parking queue when the apps declare nothing', async () => {
    const { warren, broker } = await testVhost({ declare: false, queues: { orders: { retry: false } } });
    await (await broker.channel()).assertQueue('orders');

    expect((await warren('diff', '--json')).json().drift).toEqual([
      { problem: 'missing', kind: 'queue', name: 'orders.dlq' },
    ]);
  });

  it('lists the parts of the ladder that apps can run without, and does not count them', async () => {
    const { warren, vhost, names } = await testVhost({
      declare: false,
      exchanges: { events: {} },
      queues: { orders: { retry: false, bindings: [{ exchange: 'events', routingKey: 'placed' }] } },
    });
    await warren('apply', '--max-delay', '1ms');
    const remove = async (pattern: RegExp) => {
      for (const kind of ['queues', 'exchanges'] as const) {
        const matching = (await names(kind)).filter((name) => pattern.test(name));
        for (const name of matching) await api('DELETE', `${kind}/${vhost}/${name}`);
      }
    };
    const diff = () => warren('diff', '--max-delay', '1ms', ...managed);

    await remove(/\.(level\.now|canary|probe|unroutable|unmatched\.events)$/);
    expect(await diff()).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/^optional +exchange "warren.delay.v1.level.now"$.*^No differences/ms),
    });

    await remove(/\.gate\.exchange\.events$/);
    expect(await diff()).toMatchObject({ code: 1 });
  });

  it('needs only read permission, and takes credentials from the management URL', async () => {
    const { warren, vhost, url } = await drifted();
    const [user, password] = [`test-${randomBytes(5).toString('hex')}`, 'p@ss/w:rd%'];
    await api('PUT', `users/${user}`, { password, tags: 'management' });
    onTestFinished(() => api('DELETE', `users/${user}`));
    await api('PUT', `permissions/${vhost}/${user}`, { configure: '^$', write: '^$', read: '.*' });
    const as = (address: string, secret: string) =>
      Object.assign(new URL(address), { username: user, password: encodeURIComponent(secret) }).href;

    const [overHttp, overAmqp, refused] = await Promise.all([
      warren('diff', '--management-url', as(managementUrl, password)),
      warren('diff', '--url', as(url, password)),
      warren('diff', '--management-url', as(managementUrl, 'wr0ng'), '--json'),
    ]);

    expect(overHttp).toMatchObject({ code: 1, stdout: expect.stringContaining('5 differences') });
    expect(overAmqp.stdout).toContain('the settings of queue "orders" (no configure permission)');
    expect([refused.code, refused.json().error.code]).toEqual([2, 'ACCESS_REFUSED']);
    expect(refused.stdout + refused.stderr).not.toContain('wr0ng');
  });

  it('times out when the management API does not respond', async () => {
    const { warren } = await testVhost({ connection: { connectTimeout: 200 } });
    const silent = await startProxy(managementUrl);
    silent.stall();

    expect(await warren('diff', '--management-url', silent.url)).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('timeout'),
    });
  });

  it('exits with 2 when it cannot reach the broker or log in, and prints no password', async () => {
    const { warren, url } = await testVhost(shop);
    const down = await startProxy(url);
    down.refuse();
    const login = (address: string) => Object.assign(new URL(address), { password: 's3cret' }).href;

    const results = await Promise.all([
      warren('diff', '--json', '--url', login(down.url)),
      warren('diff', '--json', '--url', login(url)),
      warren('diff', '--json', '--management-url', `http://u:s3cret@${new URL(down.url).host}`),
      warren('diff', '--json', '--management-url', 'u:s3cret@127.0.0.1'),
    ]);

    expect(results.map(({ code, json }) => [code, json().error.code])).toEqual([
      [2, 'CONNECTION_FAILED'],
      [2, 'ACCESS_REFUSED'],
      [2, 'CONNECTION_FAILED'],
      [2, 'INVALID_CONFIG'],
    ]);
    expect(JSON.stringify(results)).not.toContain('s3cret');
  });
});
