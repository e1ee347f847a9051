import type { RabbitConfig } from 'nestjs-warren';
import { MemoryBroker } from 'nestjs-warren/testing';
import { expect, it, onTestFinished, vi } from 'vitest';
import { parseDeadLetter } from '../../../src/admin/dead-letters/dead-letter.js';
import { Configuration } from '../../../src/config/configuration.js';
import { CanaryMonitor } from '../../../src/delays/canary-monitor.js';
import type { DelayDependencies } from '../../../src/delays/dependencies.js';
import { GateRelayManager } from '../../../src/delays/gate-relay-manager.js';
import { refusedPublish } from '../../../src/transport/broker-errors.js';
import { QueueKeepAlive } from '../../../src/delays/queue-keep-alive.js';
import { type RenewableQueue, renewQuorumQueue } from '../../../src/delays/renew-quorum-queue.js';
import { RabbitError } from '../../../src/util/errors.js';
import { ignore, sharedAbortController } from '../../../src/util/async.js';
import { Runtime } from '../../../src/runtime/runtime.js';
import { transportOverrideOf } from '../../../src/runtime/transport-override.js';
import { mainGate } from '../../../src/topology/delay-gates.js';
import type { Delivery } from '../../../src/transport/transport.js';
import { appOn, payloads } from '../../support/memory-app.js';

/** An app runs no delay maintenance on a virtual clock, so these tests run it on their own connection. */
async function maintenanceOn(broker: MemoryBroker, config: RabbitConfig) {
  const runtime: Runtime = new Runtime({
    name: 'maintenance',
    configuration: Configuration.load({ config }, { connectionOptional: true }),
    createTransport: transportOverrideOf(broker).attach(() => runtime).createTransport,
    translateError: () => undefined as never,
    log: { log: ignore, warn: ignore, error: ignore },
  });
  await runtime.open();
  const stopping = sharedAbortController();
  onTestFinished(() => (stopping.abort(), runtime.close()));
  const { transport } = runtime;
  const deps: DelayDependencies = {
    transport,
    plan: () => runtime.plan,
    stopSignal: stopping.signal,
    warn: ignore,
    setProblem: ignore,
  };
  const renew = async (queue: RenewableQueue, times: number) => {
    for (let n = 0; n < times; n++) await renewQuorumQueue(deps, queue, true).catch(ignore);
  };
  const take = (queue: string) =>
    new Promise<Delivery>(
      (onDelivery) => void transport.consume({ queue, prefetch: 1, onDelivery }, stopping.signal),
    );
  return { deps, transport, renew, take };
}

const shop: RabbitConfig = {
  exchanges: { events: {} },
  queues: { orders: { type: 'quorum', bindings: [{ exchange: 'events', routingKey: 'order.*' }] } },
};

const dayWait: RenewableQueue = { name: 'warren.delay.v1.wait.80000000', role: 'wait', ttl: 80_000_000 };

const refusal = (code: RabbitError['code']) => new RabbitError(code, 'ACCESS_REFUSED - access refused');

it('leaves the messages of a queue with no consumer alone, while no queue has expired', async () => {
  const broker = new MemoryBroker();
  const config: RabbitConfig = { queues: { orders: { type: 'quorum', deliveryLimit: 2 } } };
  const { rabbit } = await appOn(broker, config);
  await rabbit.send('orders', 'first');
  await rabbit.send('orders', 'second');
  const { deps, take } = await maintenanceOn(broker, config);

  for (let instance = 0; instance < 3; instance++) void new QueueKeepAlive(deps, () => false).run(false);
  await broker.advance('11m');

  expect(payloads(broker.messages('orders'))).toEqual(['first', 'second']);
  expect((await take('orders')).redelivered).toBe(false);
});

it('renews a queue under a policy without reaching its delivery limit, or changing a dead-letter key', async () => {
  const broker = new MemoryBroker();
  const bindings = (exchange: string) => [{ exchange, routingKey: 'order.*' }];
  const config: RabbitConfig = {
    exchanges: { events: {}, dlx: {} },
    queues: {
      orders: {
        type: 'quorum',
        deliveryLimit: 2,
        messageTtl: '1h',
        deadLetter: { exchange: 'dlx' },
        bindings: bindings('events'),
      },
      dead: { bindings: bindings('dlx') },
    },
  };
  const { rabbit } = await appOn(broker, config);
  await rabbit.publish('events', 'order.placed', 'kept');
  const { renew } = await maintenanceOn(broker, config);

  await renew({ name: 'orders', role: 'work' }, 20);

  expect(payloads(broker.messages('orders'))).toEqual(['kept']);
  await broker.advance('2h');
  expect(payloads(broker.messages('dead'))).toEqual(['kept']);
});

it('keeps the queue and the address of a parked message that it replaces', async () => {
  const broker = new MemoryBroker();
  const config: RabbitConfig = { queues: { orders: { type: 'quorum', messageTtl: 1 } } };
  await (await appOn(broker, config)).rabbit.send('orders', 'expires');
  await broker.advance('1s');
  const { renew, take } = await maintenanceOn(broker, config);

  await renew({ name: 'orders.dlq', role: 'parking' }, 2);

  const copy = await take('orders.dlq');
  expect(copy.redelivered).toBe(false);
  expect(parseDeadLetter(copy)).toMatchObject({ queue: 'orders', exchange: '', routingKey: 'orders' });
});

it("replaces another service's waiting message on time, and declares nothing for its target", async () => {
  const broker = new MemoryBroker();
  const { rabbit } = await appOn(broker, shop);
  await rabbit.publish('events', 'order.placed', 'due', { delay: 80_000_000 });
  await broker.advance(1_000_000);
  const { renew, transport } = await maintenanceOn(broker, {});
  const publish = vi.spyOn(transport, 'publish');

  await renew(dayWait, 2);

  expect(publish).toHaveBeenCalledOnce();
  expect(JSON.stringify(publish.mock.calls[0]![0].needs?.map((part) => part.build()))).not.toMatch('events');
  await broker.advance(79_000_000 - 1);
  expect(broker.messages('orders')).toEqual([]);
  await broker.advance(1);
  expect(broker.messages('orders')).toMatchObject([{ payload: 'due', routingKey: 'order.placed' }]);
});

it('delivers no message early when the wait queues for its remaining delay cannot be declared', async () => {
  const broker = new MemoryBroker();
  await (await appOn(broker, shop)).rabbit.send('orders', 'due', { delay: 80_000_000 });
  await broker.advance(1_000_000);
  const { renew } = await maintenanceOn(broker, { ...shop, declare: false });

  await renew(dayWait, 25);

  await broker.advance(79_000_000 - 1);
  expect(broker.messages('orders')).toEqual([]);
  await broker.advance('1d');
  expect(payloads(broker.messages('orders'))).toEqual(['due']);
});

it('does not replace a waiting message whose BCC keys it cannot see', async () => {
  const broker = new MemoryBroker();
  const { rabbit } = await appOn(broker, shop);
  await rabbit.publish('events', 'other', 'due', { delay: 80_000_000, headers: { BCC: ['order.placed'] } });
  const { renew } = await maintenanceOn(broker, shop);

  await renew(dayWait, 5);

  await broker.advance(80_000_000);
  expect(payloads(broker.messages('orders'))).toEqual(['due']);
});

it('keeps the BCC keys of a waiting message through many deployments, while no queue has expired', async () => {
  const broker = new MemoryBroker();
  const { rabbit } = await appOn(broker, shop);
  await rabbit.publish('events', 'other', 'due', { delay: 80_000_000, headers: { BCC: ['order.placed'] } });
  const { deps } = await maintenanceOn(broker, shop);

  for (let deployment = 0; deployment < 4; deployment++) {
    const stop = sharedAbortController();
    for (let instance = 0; instance < 5; instance++) {
      void new QueueKeepAlive({ ...deps, stopSignal: stop.signal }, () => true).run(true);
      await broker.advance('3s');
    }
    await broker.advance('11m');
    stop.abort();
  }

  await broker.advance(80_000_000);
  expect(payloads(broker.messages('orders'))).toEqual(['due']);
});

it('declares the probe queue only once if access is refused', async () => {
  const broker = new MemoryBroker();
  const { deps, transport } = await maintenanceOn(broker, {});
  const declare = vi
    .spyOn(transport, 'declare')
    .mockImplementation(([step]) =>
      Promise.reject(
        step?.kind === 'check'
          ? new RabbitError('TOPOLOGY_MISMATCH', 'NOT_FOUND')
          : refusal('ACCESS_REFUSED'),
      ),
    );

  void new QueueKeepAlive(deps, () => true).run(true);
  await broker.advance('5m');

  expect(declare.mock.calls.filter(([[step]]) => step?.kind === 'queue')).toHaveLength(1);
});

it('checks only once for a missing canary exchange under declare: false', async () => {
  const broker = new MemoryBroker();
  const { deps, transport } = await maintenanceOn(broker, { declare: false });
  const declare = vi.spyOn(transport, 'declare');

  new CanaryMonitor(deps, 'id', ignore).watch(mainGate({ kind: 'queue', name: 'orders' }), 1000);
  await broker.advance('5m');

  expect(declare).toHaveBeenCalledOnce();
});

it('stops relaying a gate once write access to the exchange is refused', async () => {
  const broker = new MemoryBroker();
  const publisher = await appOn(broker, { exchanges: { events: {} } });
  for (const n of [1, 2, 3]) await publisher.rabbit.publish('events', 'order.placed', n, { delay: `${n}m` });
  await publisher.close();
  broker.declare({ config: shop });
  const { deps, transport } = await maintenanceOn(broker, {});
  const publish = vi
    .spyOn(transport, 'publish')
    .mockImplementation(({ message }) =>
      Promise.reject(refusedPublish(message, { code: 403, text: 'ACCESS_REFUSED' })),
    );
  const relays = new GateRelayManager(deps);
  const gate = {
    kind: 'unmatched',
    target: { kind: 'exchange', name: 'events' },
    label: 'unmatched.events',
  } as const;

  for (let minute = 0; minute < 4; minute++) {
    await relays.start(gate, { isKnown: true });
    await broker.advance('1m');
  }

  expect(publish).toHaveBeenCalledOnce();
  expect(payloads(broker.messages('orders'))).toEqual([1, 2, 3]);
});
