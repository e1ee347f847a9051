import { once } from 'node:events';
import { type AddressInfo, connect, createServer } from 'node:net';
import { describe, expect, it, onTestFinished } from 'vitest';
import { startProxy } from '../../support/index.js';
import { about, applyFix, asUser, brokerVersion, coupons, doctor } from './doctor-helpers.js';
import { api, managed, testVhost, type TestVhost } from '../../support/test-vhost.js';

const objects = async ({ names }: TestVhost) => [...(await names('queues')), ...(await names('exchanges'))];

/** Starts a proxy to the test's broker that replaces strings with others of equal length, in both directions. */
async function rewritingProxy(url: string, swaps: Record<string, string>) {
  const { hostname, port } = new URL(url);
  const swap = (chunk: Buffer) => {
    const pairs = Object.entries(swaps);
    return Buffer.from(
      pairs.reduce((text, [from, to]) => text.replaceAll(from, to), chunk.toString('latin1')),
      'latin1',
    );
  };
  const server = createServer({ noDelay: true }, (client) => {
    const broker = connect({ host: hostname, port: Number(port), noDelay: true });
    for (const [from, to] of [
      [client, broker],
      [broker, client],
    ] as const) {
      from.on('data', (chunk: Buffer) => to.write(swap(chunk)));
      from.on('close', () => to.end()).on('error', () => to.destroy());
    }
  }).listen(0, '127.0.0.1');
  onTestFinished(() => void server.close());
  await once(server, 'listening');
  return Object.assign(new URL(url), { host: `127.0.0.1:${(server.address() as AddressInfo).port}` }).href;
}

describe('warren doctor', () => {
  it("finds nothing for the README's file, lists what it cannot check over AMQP, and leaves nothing behind", async () => {
    const here = await testVhost(coupons);

    const { code, stdout } = await here.warren('doctor');

    expect(stdout).toContain(`The broker is RabbitMQ ${await brokerVersion()}.`);
    expect(stdout).toContain('A canary (test message) passed through a delay.');
    expect(stdout).toContain('A canary passed through a retry and parking for queue "coupon.release".');
    expect(stdout).toMatch(/unchecked +Stuck messages.*\n +Pass --management-url/);
    expect(stdout).toMatch(/note +.*3 to 6 minutes late/);
    expect(stdout).toContain('No findings');
    expect(code).toBe(0);
    expect(await objects(here)).toEqual([]);
  });

  it("checks everything with the management API, and touches none of the user's messages", async () => {
    const here = await testVhost(coupons);
    await here.warren('apply');
    await Promise.all([here.fill('coupon.release', 1), here.fill('coupon.release.dlq', 1)]);
    const before = await objects(here);

    const { code, findings, unchecked } = await doctor(here, ...managed);

    expect({ code, findings, unchecked }).toEqual({ code: 0, findings: [], unchecked: [] });
    expect(await objects(here)).toEqual(before);
    const channel = await here.broker.channel();
    for (const queue of ['coupon.release', 'coupon.release.dlq']) {
      expect(await channel.get(queue)).toMatchObject({ fields: { redelivered: false, messageCount: 0 } });
    }
  });

  it.each(['Ctrl-C', 'a lost connection'])('deletes its objects after %s', async (trouble) => {
    const queues = Object.fromEntries(
      Array.from({ length: 10 }, (_, n) => [`q${n}`, { type: 'quorum' as const }]),
    );
    const here = await testVhost({ queues });
    const proxy = await startProxy(here.url);
    const { child, ended } = here.startWarren(['doctor', '--url', proxy.url]);
    const queueCount = async () => (await here.names('queues')).length;
    await expect.poll(queueCount, { interval: 100, timeout: 50_000 }).toBeGreaterThan(5);

    if (trouble === 'Ctrl-C') child.kill('SIGINT');
    else proxy.cut();

    expect(await ended).toMatchObject({ code: 2, stderr: expect.stringMatching(/Interrupted|connection/) });
    // The transport's own temporary queue expires by itself if the connection was cut before it was deleted.
    await expect.poll(() => objects(here), { interval: 250 }).toEqual([]);
  });

  it('names each missing permission, and accepts the least-privilege user from the manual', async () => {
    const here = await testVhost(coupons);
    const narrow = {
      configure: '^$',
      write: '^(coupons|amq\\.default|warren\\.delay\\..*)$',
      read: '^coupon\\.release(\\.dlq)?$',
    };
    const [login, readOnly] = await Promise.all([
      asUser(here, narrow),
      asUser(here, { ...narrow, write: '^coupons$' }),
    ]);

    const declaring = await doctor(here, ...login);
    expect(about(declaring.findings, 'permission')).toMatch(/no configure permission on names "coupons"/);
    expect(about(declaring.findings, 'permission')).toMatch(/no read permission on names "coupons"/);
    expect(about(declaring.findings, 'permission')).toMatch(/no write permission on name "coupon.release",/);

    await here.configure({ ...coupons, declare: false });
    expect(about((await doctor(here, ...login, ...managed)).findings, 'topology')).toContain(
      'is missing queues',
    );
    await here.warren('apply');
    const [fitting, tooNarrow] = await Promise.all([
      doctor(here, ...login, ...managed),
      doctor(here, ...readOnly),
    ]);
    expect(fitting.findings).toEqual([]);
    expect(about(fitting.unchecked, 'canary')).toContain('the user has no permission to create');
    expect(about(tooNarrow.findings, 'permission')).toMatch(
      /write permission on names "amq.default", "warren.delay/,
    );
  });

  it('counts the queues that the file needs against max-queues', async () => {
    const here = await testVhost({ queues: { orders: { retry: { delays: ['1s'] } } } });
    const limit = (value: number) => api('PUT', `vhost-limits/${here.vhost}/max-queues`, { value });

    await limit(3);
    const overAmqp = await doctor(here);
    expect(about(overAmqp.findings, 'max-queues')).toMatch(
      /allows 3 queues and has 0\. This file needs \d+ more/,
    );
    expect(await objects(here)).toEqual([]);

    await limit(7);
    const { code, findings } = await doctor(here, ...managed, '--max-delay', '5s');
    expect([code, findings]).toMatchObject([
      1,
      [{ code: 'max-queues', fix: expect.stringContaining('precision') }],
    ]);

    await applyFix(findings[0]!);
    expect((await doctor(here, ...managed, '--max-delay', '5s')).findings).toEqual([]);
  });

  it("compares limits.messageBytes with the broker's max_message_size", async () => {
    const limit = ((await brokerVersion()).startsWith('3.') ? 128 : 16) * 1024 * 1024;
    const here = await testVhost({ limits: { messageBytes: limit + 1 } });

    expect((await doctor(here)).findings).toMatchObject([
      { code: 'message-size', fix: expect.stringContaining(`Set limits.messageBytes to ${limit}`) },
    ]);
  });

  it('finds orphans, and a gate whose target is full', async () => {
    const here = await testVhost({
      queues: { full: { maxLength: 1, overflow: 'reject-publish', retry: false } },
    });
    const { rabbit } = await here.startApp();
    await rabbit.send('full', {});
    await rabbit.send('full', {}, { delay: 1 });
    await here.fill('warren.delay.v1.orphans', 2);
    const held = async () => {
      const queues = await api('GET', `queues/${here.vhost}?disable_stats=true&enable_queue_totals=true`);
      return queues.find(({ name }: { name: string }) => name.endsWith('.gate.queue.full')).messages;
    };
    await expect.poll(held, { interval: 250 }).toBe(1);

    const { findings } = await doctor(here, ...managed);

    expect(about(findings, 'stuck')).toMatch(/gate\..*full" holds messages that are due.*: 1/);
    expect(about(findings, 'orphans')).toMatch(/orphans" holds delayed messages.*: 2/);
  });

  it('follows dead letters through the bindings that the broker really has', async () => {
    const deadLetter = (exchange: string) => ({ deadLetter: { exchange, routingKey: 'dead.order' } });
    const here = await testVhost({
      exchanges: { theirs: { declare: false }, wrong: { declare: false }, gone: { declare: false } },
      queues: { routed: deadLetter('theirs'), lost: deadLetter('wrong'), nowhere: deadLetter('gone') },
    });
    const channel = await here.broker.channel();
    await channel.assertQueue('dead-letters');
    for (const [exchange, pattern] of [
      ['theirs', 'dead.*'],
      ['wrong', 'other.*'],
    ] as const) {
      await channel.assertExchange(exchange, 'topic');
      await channel.bindQueue('dead-letters', exchange, pattern);
    }

    const [overHttp, overAmqp] = await Promise.all([doctor(here, ...managed), doctor(here)]);

    const unroutable = ({ findings }: typeof overHttp) =>
      about(findings, 'dead-letter-unroutable').match(/Queue "\w+"/g);
    expect(unroutable(overHttp)).toEqual(['Queue "lost"', 'Queue "nowhere"']);
    expect(unroutable(overAmqp)).toEqual(['Queue "nowhere"']);
    expect(about(overHttp.notes, 'dead-letter-unconfirmed')).toContain('"routed", "lost" and "nowhere"');
  });

  it('notes risky options and broker limitations, and exits with 0', async () => {
    const here = await testVhost({
      declare: false,
      connection: { heartbeat: 0 },
      queues: { logs: { ack: 'none', retry: false }, slow: { timeout: '1h', parkIn: false, retry: false } },
    });
    await here.warren('apply');
    const version = await brokerVersion();

    const { code, notes } = await doctor(here, ...managed);

    expect(about(notes, 'option')).toMatch(/ack: none on queue "logs".*\n.*parkIn: false on queue "slow"/);
    expect(about(notes, 'heartbeat')).toContain('heartbeat: 0');
    expect(about(notes, 'consumer-timeout')).toContain('"slow" may run for 1h');
    expect(/can lose a durable queue/.test(about(notes, 'product'))).toBe(version.startsWith('3.10.'));
    expect(/can miss some.*\n.*declare: false/.test(about(notes, 'mnesia'))).toBe(version.startsWith('3.'));
    expect(code).toBe(0);
  });

  it("reports a queue's own consumer timeout as a finding, if the broker supports that", async () => {
    const here = await testVhost({ queues: { slow: { arguments: { 'x-consumer-timeout': 60_000 } } } });

    const { findings } = await doctor(here);

    const isReported = /may run for 15m.* after 1m/.test(about(findings, 'consumer-timeout'));
    expect(isReported).toBe(!(await brokerVersion()).startsWith('3.10.'));
  });

  it('reports a broker that refuses x-match: all-with-x, and one that is too old', async () => {
    const here = await testVhost(coupons);
    const version = await brokerVersion();
    const old = '3.9.'.padEnd(version.length, '1');

    const otherUrl = await rewritingProxy(here.url, { RabbitMQ: 'AnyOldMQ', 'all-with-x': 'all-with-y' });
    const oldUrl = await rewritingProxy(here.url, { [version]: old });

    const [other, tooOld] = await Promise.all([
      doctor(here, '--url', otherUrl),
      doctor(here, '--url', oldUrl),
    ]);

    expect(about(other.notes, 'product')).toContain('AnyOldMQ');
    expect([other.code, about(other.findings, 'product')]).toEqual([
      1,
      expect.stringContaining('all-with-x'),
    ]);
    expect([tooOld.code, about(tooOld.findings, 'product')]).toEqual([1, expect.stringContaining(old)]);
    expect(await objects(here)).toEqual([]);
  });
});
