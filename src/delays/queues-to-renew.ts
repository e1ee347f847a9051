import { parkingTypesOf, type Plan } from '../topology/plan.js';
import { type DelayDependencies, exists } from './dependencies.js';
import type { RenewableQueue } from './renew-quorum-queue.js';

/** The queues of a type that the app declares, parking queues included, less those that are meant to expire. */
export function appQueues(
  { queues, routing: links, settings }: Plan,
  type: 'classic' | 'quorum',
): RenewableQueue[] {
  const all = [...queues.values()];
  const listed = all
    .filter((queue) => queue.type === type && (queue.declare || !settings.declare))
    .filter((queue) => queue.expires === undefined && !('x-expires' in queue.arguments))
    .map(({ name }) => name);
  const parking = [...parkingTypesOf(all)]
    .filter(([name, parkingType]) => parkingType === type && !links.queues.has(name))
    .map(([name]) => name);
  return [...parking, ...listed].map((name) => ({
    name,
    role: links.isParkingQueue(name) ? 'parking' : 'work',
  }));
}

/** The queues that the ladder can have, whichever process made them. AMQP cannot list those that exist. */
export async function possibleLadderQueues(tools: DelayDependencies): Promise<RenewableQueue[]> {
  const { ladder, routing: links } = tools.plan();
  const { objects } = ladder;
  const waits: RenewableQueue[] = [];
  for (const levels of objects.possibleLevels()) {
    for (const level of levels) {
      if (!(await exists(tools, { kind: 'exchange', name: level.exchange }))) break;
      waits.unshift(...level.waits.map((wait): RenewableQueue => ({ ...wait, role: 'wait' })));
    }
  }
  const gates = [
    ...[...links.queues.keys()].flatMap((name) => ladder.gatesOf({ kind: 'queue', name })),
    ...[...links.exchanges.keys()].flatMap((name) => ladder.gatesOf({ kind: 'exchange', name })),
  ];
  return [
    { name: objects.name('orphans'), role: 'parking' },
    { name: objects.name('unroutable'), role: 'parking' },
    { name: objects.name('sink'), role: 'passing' },
    ...gates.map((gate): RenewableQueue => ({ name: objects.gateName(gate), role: 'passing' })),
    ...waits,
  ];
}
