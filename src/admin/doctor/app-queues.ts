import type { ExchangeDeclaration, QueueDeclaration } from '../../topology/declaration.js';
import type { Plan } from '../../topology/plan.js';
import { queueArguments } from '../../topology/queue-arguments.js';
import type { Inventory } from '../vhost-inventory.js';
import { requiredTopology, type RequiredTopology } from '../required-topology.js';
import { isCanaryName } from './canary-topology.js';

/** `wait` covers the ladder's gates, and `orphans` all its queues that keep messages. `listed` is any other of the file. */
export type QueueRole = 'wait' | 'sink' | 'orphans' | 'parking' | 'listed';

export interface AppQueue extends QueueDeclaration {
  readonly role: QueueRole;
}

/** The exchanges of the ladder that apps publish to. */
export function levelExchanges(plan: Plan, { onDemand }: RequiredTopology): ExchangeDeclaration[] {
  return onDemand
    .filter((step) => step.kind === 'exchange')
    .filter(({ name }) => name.startsWith(plan.ladder.objects.name('level.')));
}

export function isLadderQueue({ role }: AppQueue): boolean {
  return role !== 'parking' && role !== 'listed';
}

/**
 * The file's queues, their parking queues and the delay ladder: as the broker has them, or else as they will be
 * declared. Any app may publish with a delay, so there is a ladder even where nothing retries.
 */
export function listAppQueues(plan: Plan, maxDelay: number, inventory?: Inventory): AppQueue[] {
  const { onDemand } = requiredTopology(plan, Math.max(maxDelay, plan.settings.delays.precision));
  const listed = [...plan.routing.queues.values()].map((queue): QueueDeclaration => {
    const { name, durable, exclusive, autoDelete } = queue;
    const args = queueArguments(queue, plan.routing.isParkingQueue(name));
    return { kind: 'queue', name, durable, exclusive, autoDelete, arguments: args };
  });
  const planned = [...listed, ...[...plan.topology, ...onDemand].filter((step) => step.kind === 'queue')];
  const existing = (inventory?.queues ?? []).filter(
    ({ name, durable }) =>
      plan.routing.hasQueue(name) ||
      (durable && name.startsWith(plan.ladder.objects.name()) && !isCanaryName(name)),
  );
  const byName = new Map([...planned, ...existing].map((queue) => [queue.name, queue]));
  // The apps keep this one to notice policies. It holds none of the user's messages.
  byName.delete(plan.ladder.objects.probeQueue().name);
  return [...byName.values()].map((queue) => ({ ...queue, role: roleOf(plan, queue) }));
}

function roleOf(plan: Plan, { name, arguments: args }: QueueDeclaration): QueueRole {
  if (plan.routing.isParkingQueue(name)) return 'parking';
  if (plan.routing.hasQueue(name)) return 'listed';
  if (name === plan.ladder.objects.name('sink')) return 'sink';
  return 'x-dead-letter-exchange' in args ? 'wait' : 'orphans';
}
