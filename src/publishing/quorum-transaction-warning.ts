import { type Address, quote } from '../message/message.js';
import type { Plan } from '../topology/plan.js';
import { traceRoute } from '../topology/trace-route.js';
import type { ConnectionEvent } from '../transport/connection-status.js';

/**
 * Warns once when a transaction publishes to a quorum queue. If such a queue rejects a message, RabbitMQ still reports
 * a successful commit (its channel overwrites the failure with "committing"), so no client can detect the loss.
 */
export class QuorumTransactionWarning {
  private hasWarned = false;

  constructor(
    private readonly plan: () => Plan,
    private readonly report: (event: ConnectionEvent) => void,
  ) {}

  check(address: Address, delay: number): void {
    if (this.hasWarned) return;
    const queue = delay > 0 ? 'a wait queue, which is a quorum queue' : this.quorumQueueAt(address);
    if (!queue) return;
    this.hasWarned = true;
    this.report({
      type: 'broker.warning',
      reason:
        `A transaction has a message for ${queue}. If such a queue is full or has no leader, RabbitMQ drops the ` +
        'message and still reports the commit as a success. Use publishBatch, which confirms each message.',
    });
  }

  private quorumQueueAt({ exchange, routingKey }: Address): string | undefined {
    const { routing } = this.plan();
    const found = traceRoute(routing, { exchange, routingKey }, { deadLetters: false }).find(
      ({ kind, name }) => kind === 'queue' && routing.queues.get(name)?.type === 'quorum',
    );
    return found && `quorum queue ${quote(found.name)}`;
  }
}
