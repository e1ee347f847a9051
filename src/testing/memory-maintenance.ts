import { quote } from '../message/message.js';
import { durableQueue, type Target } from '../topology/declaration.js';
import type { Maintenance } from '../transport/maintenance.js';
import { differencesOf } from './model/declaration-rules.js';
import type { VirtualHost } from './model/virtual-host.js';

/** Runs `work` on the in-memory broker once it is connected. `action` describes the operation in error messages. */
type RunOnBroker = <T>(action: string, work: () => T) => Promise<T>;

/** Implements the broker operations that `warren migrate` needs, for a `MemoryBroker`. */
export function memoryMaintenance(host: VirtualHost, connection: object, call: RunOnBroker): Maintenance {
  const objects = ({ kind }: Target): VirtualHost['queues' | 'exchanges'] =>
    kind === 'queue' ? host.queues : host.exchanges;
  const isLocked = (queue: string): boolean => (host.queues.get(queue)?.owner ?? connection) !== connection;

  return {
    exists: (target) =>
      call(`find ${target.kind} ${quote(target.name)}`, () => objects(target).has(target.name)),

    differences: (wanted) =>
      call(`compare ${wanted.kind} ${quote(wanted.name)}`, () => {
        if (wanted.kind === 'queue' && isLocked(wanted.name))
          return [{ setting: 'exclusive', wanted: false, found: true }];
        const current = objects(wanted).get(wanted.name);
        return current ? differencesOf(wanted, current.declared) : [];
      }),

    lock: (name) =>
      call(`declare queue ${quote(name)}`, () => {
        if (isLocked(name)) return false;
        const queue = durableQueue(name, { 'x-queue-type': 'classic' });
        host.declare({ ...queue, durable: false, exclusive: true }, connection);
        return true;
      }),

    unbind: (binding) =>
      call(`unbind queue ${quote(binding.destination.name)} from exchange ${quote(binding.source)}`, () =>
        host.removeBinding(binding),
      ),

    deleteQueue: (name) =>
      call(`delete queue ${quote(name)}`, () => {
        if (!host.queues.has(name)) return 0;
        const queue = host.queue(name, connection);
        const { size } = queue;
        host.delete(queue);
        return size;
      }),

    deleteExchange: (name) => call(`delete exchange ${quote(name)}`, () => host.deleteExchange(name)),
  };
}
