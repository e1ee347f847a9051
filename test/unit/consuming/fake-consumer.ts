import { setImmediate as nextTurn } from 'node:timers/promises';
import { subscribe } from '../../../src/amqp/consume/subscription.js';
import { Configuration } from '../../../src/config/configuration.js';
import type { QueueConfig } from '../../../src/config/rabbit-config.js';
import type { ConsumerEvent } from '../../../src/consuming/consumer-events.js';
import { ConsumerRegistry } from '../../../src/consuming/consumer-registry.js';
import type { SubscribeOptions } from '../../../src/consuming/handlers/handler.js';
import { Codecs } from '../../../src/message/codecs.js';
import { VirtualClock } from '../../../src/testing/virtual-clock.js';
import { compilePlan } from '../../../src/topology/plan.js';
import type { PreparedMessage, Transport } from '../../../src/transport/transport.js';
import { FakeQueue, type Stored } from './fake-queue.js';

/** How long every delayed copy takes here. The ladder has tests of its own. */
export const RETRY_TRIP = 100;

/** The real consumer of the queue `jobs`, down to its acks, on a fake channel and a clock that stands still. */
export function fakeConsumer(jobs: QueueConfig = {}) {
  const { settings } = Configuration.load({ config: { queues: { jobs } } }, { connectionOptional: true });
  const plan = compilePlan(settings, 'instance');
  const clock = new VirtualClock((task) => void setImmediate(task));
  const epoch = clock.now();
  const queue = new FakeQueue();
  const parked: Stored[] = [];
  const events: ConsumerEvent[] = [];
  const wait = (delay: number) => new Promise<void>((resolve) => clock.after(delay, resolve));

  /** A test replaces `publish` to refuse a copy, or to hold its confirm back. */
  const broker = {
    route({ message }: PreparedMessage) {
      if (message.exchange !== '') clock.after(RETRY_TRIP, () => queue.add(message));
      else if (message.routingKey === 'jobs') queue.add(message);
      else parked.push(message);
    },
    publish: async (prepared: PreparedMessage) => broker.route(prepared),
  };
  const transport: Partial<Transport> = {
    clock,
    status: () => [],
    declare: async () => {},
    publish: (prepared) => broker.publish(prepared),
    consume: (request) => subscribe(queue as never, request, clock),
  };
  const consumers = new ConsumerRegistry({
    transport: transport as Transport,
    plan: () => plan,
    codecs: new Codecs({}, 1024),
    middleware: [],
    report: (event) => events.push(event),
  });

  /** Runs every timer that is due within `time`. */
  async function advance(time = 0) {
    const limit = clock.now() + time;
    do await nextTurn();
    while (clock.fireNext(limit));
    clock.moveTo(limit);
  }

  return {
    clock,
    queue,
    broker,
    parked,
    consumers,
    advance,
    wait,
    now: () => clock.now() - epoch,
    status: () => consumers.status()[0]!,
    eventsOf: (type: ConsumerEvent['type']) => events.filter((event) => event.type === type),
    warnings: () => events.flatMap((event) => (event.type === 'consumer.warning' ? event.reason : [])),
    loseChannel: () => queue.channel?.close(),
    send: (...payloads: unknown[]) => {
      for (const payload of payloads)
        queue.add({ content: Buffer.from(JSON.stringify(payload)), properties: { headers: {} } });
    },
    consume: async (run: (payload: any, ctx: any) => unknown, options: SubscribeOptions = {}) => {
      consumers.register('jobs', { name: 'Jobs.run', options, run });
      await consumers.start();
    },
  };
}
