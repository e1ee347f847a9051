import type { QueueDeclaration } from '../../topology/declaration.js';
import type { Clock } from '../../util/clock.js';
import type { Consumer, Settlement } from './consumer.js';
import type { QueueEntry } from './ready-list.js';
import { ResettableTimer } from './resettable-timer.js';
import type { DeathReason, StoredMessage } from './stored-message.js';

export interface QueueHost {
  readonly clock: Clock;
  readonly defer: (task: () => void) => void;
  /** Called for each expired, rejected or overflowing message that a queue without a dead-letter exchange drops. */
  readonly onDiscard?: (message: StoredMessage, queue: string, reason: DeathReason) => void;
  route(message: StoredMessage): Queue[];
  delete(queue: Queue): void;
}

/** The base class of the simulated queue types. It handles consumers, auto-delete and `x-expires`. */
export abstract class Queue {
  /** The queue's consumers, in round-robin order. */
  readonly consumers = new Set<Consumer>();
  protected deleted = false;
  private readonly expiryTimer: ResettableTimer;

  /** For an exclusive queue, `owner` is the connection that declared it. */
  constructor(
    readonly declared: QueueDeclaration,
    readonly owner: object | undefined,
    protected readonly host: QueueHost,
  ) {
    this.expiryTimer = new ResettableTimer(host.clock, () => host.delete(this));
  }

  /** The number of messages that are ready for delivery. */
  abstract get size(): number;
  abstract list(): StoredMessage[];
  /** Adds a message, or returns false if the queue rejects it because it is full. */
  abstract enqueue(message: StoredMessage): boolean;
  abstract settle(entries: readonly QueueEntry[], settlement: Settlement): void;
  /** Removes the queue's ready messages, and returns how many there were. */
  abstract purge(): number;

  addConsumer(consumer: Consumer): void {
    this.consumers.add(consumer);
    this.resetExpiry();
    this.dispatch();
  }

  remove(consumer: Consumer, unacked: readonly QueueEntry[] = []): void {
    if (this.consumers.delete(consumer)) {
      if (this.declared.autoDelete && this.consumers.size === 0) this.host.delete(this);
      this.resetExpiry();
    }
    this.settle(unacked, 'requeue');
  }

  /** Restarts the `x-expires` timer, which deletes the queue after it has been unused for that long. */
  resetExpiry(): void {
    const isUsed = this.deleted || this.consumers.size > 0;
    this.expiryTimer.set(isUsed ? Infinity : this.host.clock.now() + this.numericArgument('x-expires'));
  }

  /** Deletes the queue and cancels its consumers. As in RabbitMQ, its messages are dropped, not dead-lettered. */
  destroy(): void {
    this.deleted = true;
    this.resetExpiry();
    for (const consumer of this.consumers)
      consumer.cancelByBroker('the broker cancelled it, as it does when the queue is deleted');
    this.consumers.clear();
  }

  /** Delivers ready messages to consumers, and dead-letters the messages that have expired or overflowed. */
  protected abstract dispatch(): void;

  protected numericArgument(argument: string, otherwise = Infinity): number {
    return Number(this.declared.arguments[argument] ?? otherwise);
  }
}
