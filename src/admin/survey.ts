import type { Target } from '../topology/declaration.js';
import type { Difference, Maintenance } from '../transport/maintenance.js';
import { compare, type Declared, type Inventory } from './inventory.js';

/** A view of the broker's exchanges and queues. A `Maintenance` is one, over AMQP. */
export type Survey = Pick<Maintenance, 'exists' | 'differences'>;

export function surveyOf({ exchanges, queues }: Inventory): Survey {
  const objects = new Map([...exchanges, ...queues].map((object) => [idOf(object), object]));
  return {
    exists: (target: Target): Promise<boolean> => Promise.resolve(objects.has(idOf(target))),
    differences(wanted: Declared): Promise<Difference[]> {
      const found = objects.get(idOf(wanted));
      return Promise.resolve(found ? compare(wanted, found) : []);
    },
  };
}

export function idOf({ kind, name }: Target): string {
  return `${kind} ${name}`;
}
