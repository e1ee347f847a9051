import type { Settings } from '../config/settings.js';
import { checksOnly, durableQueue, type Topology } from './declaration.js';

export interface ControlNames {
  /** The fanout exchange on which every instance with `control: true` listens. */
  readonly exchange: string;
  /** A queue that never holds a message. Each instance subscribes to it, so its consumer count is the number of instances. */
  readonly instances: string;
}

export function controlNames(prefix: string): ControlNames {
  return { exchange: `${prefix}.control`, instances: `${prefix}.control.instances` };
}

/** The objects that all instances with `control: true` share. Empty without that option. */
export function controlTopology({ control, prefix, declare }: Settings): Topology {
  if (!control) return [];
  const { exchange, instances } = controlNames(prefix);
  const flags = { durable: true, autoDelete: false, internal: false };
  const steps: Topology = [
    { kind: 'exchange', name: exchange, type: 'fanout', ...flags, arguments: {} },
    // A classic queue would be unavailable while its node is down.
    durableQueue(instances, { 'x-queue-type': 'quorum' }),
  ];
  return declare ? steps : checksOnly(steps);
}

/** One instance's own queue for control messages. It is exclusive, so the broker deletes it with the connection. */
export function controlQueueTopology(prefix: string, name: string): Topology {
  const queue = durableQueue(name, { 'x-queue-type': 'classic' });
  const source = controlNames(prefix).exchange;
  return [
    { ...queue, durable: false, exclusive: true, autoDelete: true },
    { kind: 'binding', source, destination: { kind: 'queue', name }, routingKey: '', arguments: {} },
  ];
}
