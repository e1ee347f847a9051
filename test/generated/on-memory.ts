import { MemoryBroker } from 'nestjs-warren/testing';
import { transportOverrideOf } from '../../src/runtime/transport-override.js';
import { ClassicOrQuorumQueue } from '../../src/testing/model/classic-or-quorum-queue.js';
import type { Discard, MaintenanceTransport, WithBroker } from './broker.js';

/** Runs on a MemoryBroker. Virtual time advances automatically and jitter is seeded, so a program is deterministic. */
export const onMemory: WithBroker = async (work) => {
  // The handlers wait for nothing but virtual time, so the broker need not wait for them in real time.
  const broker = new MemoryBroker({ patience: 0 });
  const { clock } = broker['time'];
  const discards: Discard[] = [];
  broker['host'].onDiscard = ({ properties }, queue, reason) =>
    discards.push({ id: String(properties.messageId), queue, reason });

  const { random } = Math;
  let state = 1;
  Math.random = () => (state = (state * 48_271) % 2_147_483_647) / 2_147_483_647;

  const done = work({
    name: 'p',
    url: 'amqp://memory',
    clock,
    settleTimeout: 2 * 60_000,
    discards,
    connect: (options, app) =>
      transportOverrideOf(broker)
        .attach(() => app?.() as never)
        .createTransport(options) as MaintenanceTransport,
    cut: (downtime) => broker.dropConnections(downtime),
    inTransit: async () =>
      [...broker['host'].queues.values()]
        .filter((queue) => queue instanceof ClassicOrQuorumQueue)
        .reduce((sum, queue) => sum + queue['deadLetters'].size, 0),
  });
  clock.runUntil!(done);
  return done.finally(() => (Math.random = random));
};
