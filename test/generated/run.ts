import { brokerQueuesOf } from '../../src/topology/partition-names.js';
import { sleep } from '../../src/util/async.js';
import { withDeadline } from '../../src/util/deadline.js';
import type { Broker } from './broker.js';
import { deadLetterQueueOf, hasDeadLetterExchange, parkingQueueOf } from './config.js';
import { Deployment } from './deployment.js';
import { lostMessages, orderViolations, outcomeOf, progressViolations } from './invariants.js';
import type { Entry } from './ledger.js';
import type { AdminConnection } from './admin-steps.js';
import type { Program } from './program.js';

const LONGEST_STEP = 3 * 60_000;
/** RabbitMQ retries a refused dead letter every 3 minutes, and a full queue may accept only one each time. */
const LONGEST_TRANSIT = 4 * 3_600_000;

/** Runs a program, and rejects if an invariant is violated. Resolves to the features that the program exercised. */
export async function run(program: Program, broker: Broker): Promise<Set<string>> {
  const deployment = new Deployment(broker, program);
  const { ledger, queues } = deployment;
  try {
    await deployment.start();
    for (const step of program.steps) {
      const hangs = () => new Error(`Progress: the step ${step.do} never ends.`);
      await withDeadline(broker.clock, LONGEST_STEP, hangs, () => deployment.take(step));
    }
    await deployment.endFaults();
    await deployment.withAdmin((admin) => checkInvariants(deployment, admin));
  } finally {
    await deployment.stop();
  }
  for (const queue of queues) {
    for (const entry of ledger.of(queue.name).filter(({ confirmed }) => confirmed))
      ledger.exercised
        .add(outcomeOf(entry, queue, deployment)!)
        .add(queue.partitions ? 'partitions' : (queue.type ?? 'classic'));
  }
  return ledger.exercised;
}

async function checkInvariants(deployment: Deployment, admin: AdminConnection) {
  const { broker, ledger, queues } = deployment;
  const collect = (from: string, queue: string, as: NonNullable<Entry['found']>['as']) =>
    admin.collect(from, (id, reason) => (ledger.get(queue, id).found ??= { as, reason }));

  for (const queue of queues) {
    if (!queue.noParking) await collect(parkingQueueOf(queue), queue.name, 'parked');
    if (hasDeadLetterExchange(queue)) await collect(deadLetterQueueOf(queue), queue.name, 'dead-lettered');
  }
  const stuck = await waitFor(() => progressViolations(deployment), broker);

  // Closing the apps requeues their unacknowledged messages. An auto-delete queue needs another consumer first.
  if (lostMessages(deployment).length > 0) {
    for (const queue of queues)
      for (const name of brokerQueuesOf(queue)) await collect(name, queue.name, 'still queued');
    for (const { runtime } of deployment.apps) await runtime.close();
  }
  const lost = await waitFor(() => lostMessages(deployment), broker);
  if (lost.length > 0) throw new Error(`No loss: ${lost.join('; ')}.`);
  if (stuck.length > 0) throw new Error(`Progress: ${stuck.join('; ')}.`);
  const skipped = orderViolations(deployment);
  if (skipped.length > 0) throw new Error(`Order: ${skipped.join('; ')}.`);
}

/**
 * Waits for the violations to clear, and returns those that remain. The wait is extended while messages are in
 * transit.
 */
async function waitFor(violations: () => string[], broker: Broker) {
  const { clock, settleTimeout } = broker;
  const startedAt = clock.monotonic();
  let deadline = startedAt + settleTimeout;
  for (;;) {
    const found = violations();
    const waited = clock.monotonic() - startedAt;
    if (found.length === 0) return found;
    if (clock.monotonic() > deadline) {
      const inTransit = await broker.inTransit();
      if (inTransit === 0) return violations();
      if (waited > LONGEST_TRANSIT) return [...found, `${inTransit} messages are still in transit`];
      deadline = clock.monotonic() + settleTimeout;
    }
    await sleep(clock, 20 + waited / 4);
  }
}
