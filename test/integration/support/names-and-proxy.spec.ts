import { Injectable } from '@nestjs/common';
import { describe, expect, it } from 'vitest';
import { declared, unique } from '../../support/names.js';
import { observe } from '../../support/observer.js';
import { startProxy } from '../../support/proxy.js';

async function queueBehindProxy() {
  const direct = await observe();
  const proxy = await startProxy();
  const proxied = await observe(proxy.url);
  const queue = unique('queue');
  await (await proxied.channel()).assertQueue(queue);
  return { direct, proxy, proxied, queue };
}

it('compiles tests with the decorator metadata that Nest injects by', () => {
  class Dependency {}
  @Injectable()
  class Service {
    constructor(readonly dependency: Dependency) {}
  }
  expect(Reflect.getMetadata('design:paramtypes', Service)).toEqual([Dependency]);
});

describe("a test's names", () => {
  const earlier: ReturnType<typeof declared>[] = [];

  it('are deleted when it ends', async () => {
    const broker = await observe();
    const channel = await broker.channel();
    await channel.assertQueue(unique('queue'));
    await channel.assertExchange(unique('exchange'), 'topic');
    const names = declared();
    expect(names).toEqual({ queues: [unique('queue')], exchanges: [unique('exchange')] });
    expect(await broker.queueExists(unique('queue'))).toBe(true);
    earlier.push(names);
  });

  it('are gone for the next test', async () => {
    const broker = await observe();
    expect(earlier).toHaveLength(1);
    expect(await broker.queueExists(earlier[0]!.queues[0]!)).toBe(false);
    expect(await broker.exchangeExists(earlier[0]!.exchanges[0]!)).toBe(false);
  });
});

describe('the proxy', () => {
  it('holds a confirm back while stalled, and delivers it when healed', async () => {
    const { direct, proxy, proxied, queue } = await queueBehindProxy();
    proxy.stall('toClient');
    let confirmed = false;
    const sending = proxied.send(queue, { n: 1 }).then(() => (confirmed = true));
    expect((await direct.take(queue)).json).toEqual({ n: 1 });
    expect(confirmed).toBe(false);
    proxy.heal();
    expect(await sending).toBe(true);
  });

  it('loses what it swallows, and fails the sender when cut', async () => {
    const { direct, proxy, proxied, queue } = await queueBehindProxy();
    proxy.swallow('toBroker');
    const sending = proxied.send(queue, 'lost');
    await expect.poll(() => proxy.swallowed('toBroker')).toBeGreaterThan(0);
    proxy.cut();
    await expect(sending).rejects.toThrow('closed');
    expect(await direct.count(queue)).toBe(0);
  });

  it('refuses connections until healed', async () => {
    const proxy = await startProxy();
    proxy.refuse();
    await expect(observe(proxy.url)).rejects.toThrow(/ECONNRESET|closed/);
    proxy.heal();
    await observe(proxy.url);
    expect([proxy.attempts(), proxy.connections()]).toEqual([2, 1]);
  });
});
