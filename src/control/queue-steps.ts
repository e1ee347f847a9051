import { type Declaration, targetOfStep } from '../topology/declaration.js';
import { ownerOfPartitionObject } from '../topology/partition-names.js';
import type { Plan } from '../topology/plan.js';

/** The queue that a step declares, checks or binds, itself or through one of its partitions' objects. */
export function ownerOfStep(step: Declaration): string | undefined {
  if (step.kind === 'optional') return undefined;
  const { kind, name } = targetOfStep(step);
  return ownerOfPartitionObject(name) ?? (kind === 'queue' ? name : undefined);
}

/** The names of the configured queues and parking queues that outlive an app, and so can differ from its file. */
export function sharedQueuesOf({ routing }: Plan): string[] {
  const queues = [...routing.queues.values()].filter(({ perInstance }) => !perInstance);
  const names = new Set(
    queues.flatMap(({ name, parkIn }) => (parkIn === undefined ? [name] : [name, parkIn])),
  );
  return [...names].filter((name) => !routing.queues.get(name)?.exclusive);
}

/** Whether the app declares this queue or parking queue, and does not merely check that it exists. */
export function declaresQueue({ routing, settings }: Plan, name: string): boolean {
  return routing.queues.get(name)?.declare ?? (settings.declare && routing.isParkingQueue(name));
}
