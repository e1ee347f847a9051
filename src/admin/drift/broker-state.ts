import type { Target } from '../../topology/declaration.js';
import type { Difference, Maintenance } from '../../transport/maintenance.js';
import { compareSettings, type ExchangeOrQueue, type Inventory } from '../vhost-inventory.js';

/** Tells whether an exchange or queue exists and how it differs, either over AMQP or from a management API listing. */
export type BrokerState = Pick<Maintenance, 'exists' | 'differences'>;

export function brokerStateOf({ exchanges, queues }: Inventory): BrokerState {
  const objects = new Map([...exchanges, ...queues].map((object) => [targetId(object), object]));
  return {
    exists: (target: Target): Promise<boolean> => Promise.resolve(objects.has(targetId(target))),
    differences(wanted: ExchangeOrQueue): Promise<Difference[]> {
      const found = objects.get(targetId(wanted));
      return Promise.resolve(found ? compareSettings(wanted, found) : []);
    },
  };
}

export function targetId({ kind, name }: Target): string {
  return `${kind} ${name}`;
}
