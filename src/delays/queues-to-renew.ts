import { brokerQueuesOf } from '../topology/partition-names.js';
import { parkingTypesOf, type Plan } from '../topology/plan.js';
import { type DelayDependencies, exists } from './dependencies.js';
import type { RenewableQueue } from './renew-quorum-queue.js';

/** The app's queues of one type, including parking queues, except those that are configured to expire. */
export function appQueues({ queues, routing, settings }: Plan, type: 'classic' | 'quorum'): RenewableQueue[] {
  const all = [...queues.values()];
  const listed = all
    .filter((queue) => queue.type === type && (queue.declare || !settings.declare))
    .filter((queue) => queue.expires === undefined && !('x-expires' in queue.arguments))
    .flatMap((queue) => (queue.partitions ? [queue.name, ...brokerQueuesOf(queue)] : queue.name));
  const parking = [...parkingTypesOf(all)]
    .filter(([name, parkingType]) => parkingType === type && !routing.queues.has(name))
    .map(([name]) => name);
  const names = [...parking, ...listed];
  return names.map((name) => ({ name, role: routing.isParkingQueue(name) ? 'parking' : 'work' }));
}

/** Every queue that the delay ladder might have, whichever process declared it. AMQP cannot list queues. */
export async function possibleLadderQueues(deps: DelayDependencies): Promise<RenewableQueue[]> {
  const { ladder, routing } = deps.plan();
  const { objects } = ladder;
  const waits: RenewableQueue[] = [];
  for (const levels of objects.possibleLevels()) {
    for (const level of levels) {
      if (!(await exists(deps, { kind: 'exchange', name: level.exchange }))) break;
      waits.unshift(...level.waits.map((wait): RenewableQueue => ({ ...wait, role: 'wait' })));
    }
  }
  const gates = [
    ...[...routing.queues.keys()].flatMap((name) => ladder.gatesOf({ kind: 'queue', name })),
    ...[...routing.exchanges.keys()].flatMap((name) => ladder.gatesOf({ kind: 'exchange', name })),
  ];
  return [
    { name: objects.name('orphans'), role: 'parking' },
    { name: objects.name('unroutable'), role: 'parking' },
    { name: objects.name('sink'), role: 'pass-through' },
    ...gates.map((gate): RenewableQueue => ({ name: objects.gateName(gate), role: 'pass-through' })),
    ...waits,
  ];
}
