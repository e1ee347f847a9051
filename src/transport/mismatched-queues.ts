import type { Declaration, Target } from '../topology/declaration.js';
import { partitionNames } from '../topology/partition-names.js';
import { queueFedBy } from '../topology/partitions.js';
import type { RabbitError } from '../util/errors.js';

/**
 * Remembers the queues that the broker refused to declare, while the rest of a topology is still being declared. Such a
 * queue may be plain on one side and partitioned on the other. Binding it would then deliver every message twice.
 */
export class MismatchedQueues {
  private readonly errors = new Map<string, RabbitError>();

  note(step: Declaration, error: RabbitError): void {
    if (step.kind === 'queue' && error.code === 'TOPOLOGY_MISMATCH') this.errors.set(step.name, error);
  }

  /** For a binding to such a queue: the queue's error, and the exchange whose existence rules the binding out. */
  blocking(step: Declaration): { readonly error: RabbitError; readonly entry: Target } | undefined {
    const queue = queueFedBy(step);
    const error = queue === undefined ? undefined : this.errors.get(queue);
    return error && { error, entry: { kind: 'exchange', name: partitionNames(queue!).entry } };
  }
}
