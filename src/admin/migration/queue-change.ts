import type { QueueDeclaration } from '../../topology/declaration.js';
import type { Difference } from '../../transport/maintenance.js';

export interface QueueChange {
  /** The queue as the configuration declares it. */
  readonly queue: QueueDeclaration;
  /** How the queue on the broker differs from the configuration. Empty once the old queue has been deleted. */
  readonly differences: readonly Difference[];
}

/** Returns the value that a setting has on the old queue, which the migration replaces. */
export function oldSetting({ queue, differences }: QueueChange, name: string): unknown {
  const difference = differences.find(({ setting }) => setting === name);
  if (difference) return difference.found;
  return name === 'auto_delete' ? queue.autoDelete : queue.arguments[name];
}

export function isOldQueueQuorum(change: QueueChange): boolean {
  return oldSetting(change, 'x-queue-type') === 'quorum';
}
