import { parkingTypesOf, type Plan } from '../topology/plan.js';
import { type DelayTools, exists } from './delay-tools.js';
import type { KeptQueue } from './renew-queue.js';

/** The queues of a type that the app declares, parking queues included, less those that are meant to expire. */
export function ownQueues({ queues, links, settings }: Plan, type: 'classic' | 'quorum'): KeptQueue[] {
  const all = [...queues.values()];
  const listed = all
    .filter((queue) => queue.type === type && (queue.declare || !settings.declare))
    .filter((queue) => queue.expires === undefined && !('x-expires' in queue.arguments))
    .map(({ name }) => name);
  const parking = [...parkingTypesOf(all)]
    .filter(([name, parkingType]) => parkingType === type && !links.queues.has(name))
    .map(([name]) => name);
  return [...parking, ...listed].map((name) => ({ name, role: links.isParking(name) ? 'parking' : 'work' }));
}

/** The queues that the ladder can have, whichever process made them. AMQP cannot list those that exist. */
export async function possibleLadderQueues(tools: DelayTools): Promise<KeptQueue[]> {
  const { ladder, links } = tools.plan();
  const { objects } = ladder;
  const waits: KeptQueue[] = [];
  for (const levels of objects.possibleLevels()) {
    for (const level of levels) {
      if (!(await exists(tools, { kind: 'exchange', name: level.exchange }))) break;
      waits.unshift(...level.waits.map((wait): KeptQueue => ({ ...wait, role: 'wait' })));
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
    ...gates.map((gate): KeptQueue => ({ name: objects.gateName(gate), role: 'passing' })),
    ...waits,
  ];
}
