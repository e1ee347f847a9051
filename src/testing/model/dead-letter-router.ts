import type { QueueDeclaration } from '../../topology/declaration.js';
import type { Queue, QueueHost } from './queue.js';
import { ResettableTimer } from './resettable-timer.js';
import { type DeathReason, type StoredMessage, toDeadLetter, wouldCycle } from './stored-message.js';

/** How often undelivered dead letters are retried. It is RabbitMQ's `dead_letter_worker_publisher_confirm_timeout`. */
const RETRY_INTERVAL = 3 * 60_000;

interface PendingDeadLetter {
  readonly message: StoredMessage;
  readonly acceptedBy: Set<Queue>;
}

/** Routes a queue's dead letters to its dead-letter exchange. With `at-least-once`, it retries those not delivered. */
export class DeadLetterRouter {
  bytes = 0;
  private readonly held: PendingDeadLetter[] = [];
  private readonly retry: ResettableTimer;

  constructor(
    private readonly source: QueueDeclaration,
    private readonly host: QueueHost,
  ) {
    this.retry = new ResettableTimer(host.clock, () => this.release().forEach((each) => this.forward(each)));
  }

  get size(): number {
    return this.held.length;
  }

  send(dead: StoredMessage, reason: DeathReason): void {
    const { 'x-dead-letter-exchange': exchange, 'x-dead-letter-routing-key': key } = this.source.arguments;
    if (typeof exchange !== 'string') return this.host.onDiscard?.(dead, this.source.name, reason);
    const death = { queue: this.source.name, reason, now: this.host.clock.now() };
    const routingKey = typeof key === 'string' ? key : undefined;
    const message = toDeadLetter(dead, death, { exchange, routingKey });
    // Forward asynchronously, because the dead letter may be routed back into the queue that is sending it.
    this.host.defer(() => this.forward({ message, acceptedBy: new Set() }));
  }

  /** Drops the dead letters that are waiting for a retry, and returns how many there were. */
  discard(): number {
    return this.release().length;
  }

  private forward(deadLetter: PendingDeadLetter): void {
    const { message, acceptedBy } = deadLetter;
    const targets = this.host.route(message).filter(({ declared }) => !wouldCycle(message, declared.name));
    for (const target of targets)
      if (!acceptedBy.has(target) && target.enqueue(message)) acceptedBy.add(target);

    const hasArrived = targets.length > 0 && targets.every((target) => acceptedBy.has(target));
    const { 'x-dead-letter-strategy': strategy, 'x-overflow': overflow } = this.source.arguments;
    if (hasArrived || strategy !== 'at-least-once' || overflow !== 'reject-publish') return;
    this.bytes += message.content.length;
    if (this.held.push(deadLetter) === 1) this.retry.set(this.host.clock.now() + RETRY_INTERVAL);
  }

  private release(): PendingDeadLetter[] {
    this.retry.set(Infinity);
    this.bytes = 0;
    return this.held.splice(0);
  }
}
