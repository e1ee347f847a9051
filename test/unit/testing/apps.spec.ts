import { Injectable, Module } from '@nestjs/common';
import { getRabbitToken, RabbitClient, RabbitModule, RpcHandler, Subscribe } from 'nestjs-warren';
import { MemoryBroker } from 'nestjs-warren/testing';
import { describe, expect, it } from 'vitest';
import { appOn, boot, payloads } from '../../support/memory-app.js';

@Injectable()
class Billing {
  readonly billed: number[] = [];

  @Subscribe('invoices')
  bill(amount: number) {
    this.billed.push(amount);
  }

  @RpcHandler('totals')
  total() {
    return this.billed.reduce((sum, amount) => sum + amount, 0);
  }
}

// No connection is configured, so an app that does not get the MemoryBroker fails at start-up.
const config = {
  exchanges: { shop: {} },
  queues: { invoices: { bindings: [{ exchange: 'shop', routingKey: 'order.paid' }] }, totals: {} },
};

@Module({ imports: [RabbitModule.forRoot({ config })], providers: [Billing] })
class BillingApp {}

@Module({
  imports: [RabbitModule.forRootAsync({ useFactory: async () => ({ config }) })],
  providers: [Billing],
})
class AsyncBillingApp {}

describe('asModule', () => {
  it.each([
    ['forRoot', BillingApp],
    ['forRootAsync', AsyncBillingApp],
  ])('moves a module with %s to a fresh broker for each test', async (_, AppModule) => {
    for (const amount of [1, 2]) {
      const broker = new MemoryBroker();
      const { app } = await boot({ imports: [AppModule, broker.asModule()] });
      await app.get(RabbitClient).publish('shop', 'order.paid', amount);
      await broker.idle();
      expect([app.get(Billing).billed, payloads(broker.published())]).toEqual([[amount], [amount]]);
    }
  });

  it('leaves the module as it was for an app that does not import it', async () => {
    await boot({ imports: [BillingApp, new MemoryBroker().asModule()] });
    await expect(boot({ imports: [BillingApp] })).rejects.toMatchObject({ code: 'INVALID_CONFIG' });
  });

  it('gives a named connection a broker of its own', async () => {
    const [main, audit] = [new MemoryBroker(), new MemoryBroker()];
    const named = RabbitModule.forRoot({ name: 'audit', config });
    const { app } = await boot({ imports: [BillingApp, named, main.asModule(), audit.asModule('audit')] });
    await app.get(RabbitClient).send('invoices', 1);
    await app.get<RabbitClient>(getRabbitToken('audit', RabbitClient)).send('invoices', 2);
    expect([payloads(main.published()), payloads(audit.published())]).toEqual([[1], [2]]);
  });

  it('fails start-up for a connection that the app does not have', async () => {
    const broker = new MemoryBroker();
    await expect(boot({ imports: [BillingApp, broker.asModule(), broker.asModule('adit')] })).rejects.toThrow(
      /asModule uses the connection "adit"/,
    );
  });
});

describe('two apps on one broker', () => {
  it('exchange messages and requests', async () => {
    const broker = new MemoryBroker();
    await boot({ imports: [BillingApp, broker.asModule()] });
    const { rabbit } = await appOn(broker, {});
    await rabbit.publish('shop', 'order.paid', 5);
    await rabbit.publish('shop', 'order.paid', 7, { delay: '1d' });
    await broker.idle();
    expect(await rabbit.request('', 'totals', undefined)).toBe(5);
    await broker.advance('1d');
    expect(await rabbit.request('', 'totals', undefined)).toBe(12);
  });

  it('share a queue, and one takes over a delayed message of the other, which has stopped', async () => {
    const broker = new MemoryBroker();
    const start = () => boot({ imports: [BillingApp, broker.asModule()] });
    const [first, second] = [await start(), await start()];
    const rabbit = first.app.get(RabbitClient);
    for (const amount of [1, 2, 3, 4]) await rabbit.send('invoices', amount);
    await rabbit.send('invoices', 5, { delay: '1h' });
    await broker.idle();
    await first.close();
    await broker.advance('1h');
    expect(first.app.get(Billing).billed).toEqual([1, 3]);
    expect(second.app.get(Billing).billed).toEqual([2, 4, 5]);
  });

  it('must agree on a queue', async () => {
    const broker = new MemoryBroker();
    await appOn(broker, { queues: { q: { messageTtl: '1m' } } });
    await expect(appOn(broker, { queues: { q: { messageTtl: '2m' } } })).rejects.toMatchObject({
      code: 'TOPOLOGY_MISMATCH',
      message: expect.stringMatching(/ttl/i),
    });
  });
});

describe('declare', () => {
  it('declares topology that another service owns', async () => {
    const broker = new MemoryBroker();
    const guest = { queues: { theirs: { declare: false } } };
    await expect(appOn(broker, guest)).rejects.toThrow(/theirs/);
    broker.declare({ config: { queues: { theirs: {} } } });
    await (await appOn(broker, guest)).rabbit.send('theirs', 1);
    expect(payloads(broker.messages('theirs'))).toEqual([1]);
  });
});

describe('what is not modelled', () => {
  it.each([
    ['x-consistent-hash', { exchanges: { x: { type: 'x-consistent-hash' } } }],
    ['x-message-deduplication', { queues: { q: { arguments: { 'x-message-deduplication': true } } } }],
    ['q', { queues: { q: { arguments: { 'x-consumer-timeout': '5m' } } } }],
    [
      'amq.rabbitmq.trace',
      { queues: { q: { bindings: [{ exchange: 'amq.rabbitmq.trace', routingKey: '#' }] } } },
    ],
  ])('fails start-up and a later declaration, naming %s', async (what, config) => {
    const error = {
      code: 'INVALID_CONFIG',
      message: expect.stringMatching(new RegExp(`MemoryBroker does not model .*"${what}".*real RabbitMQ`)),
    };
    await expect(appOn(new MemoryBroker(), config)).rejects.toMatchObject(error);
    const { admin } = await appOn(new MemoryBroker(), {});
    await expect(admin.declare(config)).rejects.toMatchObject(error);
  });
});

describe('invalid options', () => {
  it('are named', async () => {
    await expect(appOn(MemoryBroker as never, {})).rejects.toThrow(/transport option takes a MemoryBroker/);
    expect(() => new MemoryBroker({ patience: 'long' })).toThrow(/patience must be/);
  });
});
