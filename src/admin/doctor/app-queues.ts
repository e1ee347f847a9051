import type { ExchangeDeclaration, QueueDeclaration } from '../../topology/declaration.js';
import { brokerQueuesOf, queueOfPartition } from '../../topology/partition-names.js';
import { forwardingQueue } from '../../topology/partitions.js';
import type { Plan } from '../../topology/plan.js';
import { queueArguments } from '../../topology/queue-arguments.js';
import { requiredTopology } from '../required-topology.js';
import type { Inventory } from '../vhost-inventory.js';
import { isCanaryName } from './canary-topology.js';

/**
 * `wait` is a wait or gate queue of the delay ladder, `orphans` stores undeliverable delayed messages, `sink` discards
 * messages, and `listed` is a configured queue other than a parking queue.
 */
export type QueueRole = 'wait' | 'sink' | 'orphans' | 'parking' | 'listed';

export interface AppQueue extends QueueDeclaration {
  readonly role: QueueRole;
}

/** Returns the delay ladder's exchanges that apps publish delayed messages and retries to. */
export function levelExchanges(plan: Plan, maxDelay: number): ExchangeDeclaration[] {
  return requiredTopology(plan, maxDelay)
    .onDemand.filter((step) => step.kind === 'exchange')
    .filter(({ name }) => name.startsWith(plan.ladder.objects.name('level.')));
}

export function isLadderQueue({ role }: AppQueue): boolean {
  return role !== 'parking' && role !== 'listed';
}

/**
 * Lists the configured queues, their parking queues and the delay ladder's queues, with their settings on the broker if
 * they exist. The ladder is included even if no queue retries, because any app may publish with a delay.
 */
export function listAppQueues(plan: Plan, maxDelay: number, inventory?: Inventory): AppQueue[] {
  const { onDemand } = requiredTopology(plan, Math.max(maxDelay, plan.settings.delays.precision));
  const listed = [...plan.routing.queues.values()].flatMap((queue): QueueDeclaration[] => {
    const { name, durable, exclusive, autoDelete } = queue;
    const args = queueArguments(queue, plan.routing.isParkingQueue(name));
    const own = brokerQueuesOf(queue).map((each): QueueDeclaration => ({
      kind: 'queue',
      name: each,
      durable,
      exclusive,
      autoDelete,
      arguments: args,
    }));
    return queue.partitions ? [forwardingQueue(name), ...own] : own;
  });
  const planned = [...listed, ...[...plan.topology, ...onDemand].filter((step) => step.kind === 'queue')];
  const listedNames = new Set(listed.map(({ name }) => name));
  const existing = (inventory?.queues ?? []).filter(
    ({ name, durable }) =>
      plan.routing.hasQueue(name) ||
      listedNames.has(name) ||
      (durable && name.startsWith(plan.ladder.objects.name()) && !isCanaryName(name)),
  );
  const byName = new Map([...planned, ...existing].map((queue) => [queue.name, queue]));
  // Skip the probe queue: apps only use it to detect policies, and it never holds user messages.
  byName.delete(plan.ladder.objects.probeQueue().name);
  return [...byName.values()].map((queue) => ({ ...queue, role: roleOf(plan, queue) }));
}

function roleOf(plan: Plan, { name, arguments: args }: QueueDeclaration): QueueRole {
  if (plan.routing.isParkingQueue(name)) return 'parking';
  if (plan.routing.hasQueue(name) || plan.routing.hasQueue(queueOfPartition(name))) return 'listed';
  if (name === plan.ladder.objects.name('sink')) return 'sink';
  return 'x-dead-letter-exchange' in args ? 'wait' : 'orphans';
}
