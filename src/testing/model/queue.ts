import type { Clock } from '../../util/clock.js';
import type { QueueDeclaration } from '../../topology/declaration.js';
import { ResettableTimer } from './resettable-timer.js';
import type { Consumer, Settlement } from './consumer.js';
import type { DeathReason, StoredMessage } from './stored-message.js';
import type { QueueEntry } from './ready-list.js';

/** What a queue needs of the broker round it. */
export interface QueueHost {
  readonly clock: Clock;
  readonly defer: (task: () => void) => void;
  /** Hears of each dead message that a queue drops because it has no dead-letter exchange. */
  readonly onDiscard?: (message: StoredMessage, queue: string, reason: DeathReason) => void;
  route(message: StoredMessage): Queue[];
  delete(queue: Queue): void;
}

/** What all types of queue share: their consumers, and the end of their life. */
export abstract class Queue {
  /** In the order of their turns. */
  readonly consumers = new Set<Consumer>();
  protected deleted = false;
  private readonly expiryTimer: ResettableTimer;

  /** `owner` is the connection of an exclusive queue. */
  constructor(
    readonly declared: QueueDeclaration,
    readonly owner: object | undefined,
    protected readonly host: QueueHost,
  ) {
    this.expiryTimer = new ResettableTimer(host.clock, () => host.delete(this));
  }

  /** The messages that are ready. */
  abstract get size(): number;
  abstract list(): StoredMessage[];
  /** False if it refuses the message. */
  abstract enqueue(message: StoredMessage): boolean;
  abstract settle(entries: readonly QueueEntry[], settlement: Settlement): void;
  /** Returns how many messages it removed. */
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

  /** Starts the time of `x-expires` anew. */
  resetExpiry(): void {
    const isUsed = this.deleted || this.consumers.size > 0;
    this.expiryTimer.set(isUsed ? Infinity : this.host.clock.now() + this.numericArgument('x-expires'));
  }

  /** Its messages are lost, not dead-lettered. */
  destroy(): void {
    this.deleted = true;
    this.resetExpiry();
    for (const consumer of this.consumers)
      consumer.cancelByBroker('the broker cancelled it, as it does when the queue is deleted');
    this.consumers.clear();
  }

  /** Does all that the queue's state now calls for. */
  protected abstract dispatch(): void;

  protected numericArgument(argument: string, otherwise = Infinity): number {
    return Number(this.declared.arguments[argument] ?? otherwise);
  }
}
