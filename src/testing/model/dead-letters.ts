import type { QueueDeclaration } from '../../topology/declaration.js';
import { Alarm } from './alarm.js';
import { deadLetterOf, type DeathReason, type Envelope, wouldCycle } from './envelope.js';
import type { Queue, QueueHost } from './queue.js';

/** RabbitMQ's `dead_letter_worker_publisher_confirm_timeout`. */
const TRY_AGAIN_AFTER = 3 * 60_000;

interface Letter {
  readonly envelope: Envelope;
  readonly takenBy: Set<Queue>;
}

/** Takes one queue's dead messages to its dead-letter exchange. With `at-least-once`, it keeps what does not arrive. */
export class DeadLetters {
  bytes = 0;
  private readonly held: Letter[] = [];
  private readonly retry: Alarm;

  constructor(
    private readonly source: QueueDeclaration,
    private readonly host: QueueHost,
  ) {
    this.retry = new Alarm(host.clock, () => this.release().forEach((letter) => this.forward(letter)));
  }

  get size(): number {
    return this.held.length;
  }

  send(dead: Envelope, reason: DeathReason): void {
    const { 'x-dead-letter-exchange': exchange, 'x-dead-letter-routing-key': key } = this.source.arguments;
    if (typeof exchange !== 'string') return this.host.onDiscard?.(dead, this.source.name, reason);
    const envelope = deadLetterOf(
      dead,
      { queue: this.source.name, reason, now: this.host.clock.now() },
      { exchange, routingKey: typeof key === 'string' ? key : undefined },
    );
    // Later, since its way may lead back into the queue that is sending it.
    this.host.defer(() => this.forward({ envelope, takenBy: new Set() }));
  }

  /** Returns how many it held. */
  discard(): number {
    return this.release().length;
  }

  private forward(letter: Letter): void {
    const { envelope, takenBy } = letter;
    const targets = this.host.route(envelope).filter(({ declared }) => !wouldCycle(envelope, declared.name));
    for (const target of targets) if (!takenBy.has(target) && target.offer(envelope)) takenBy.add(target);

    const hasArrived = targets.length > 0 && targets.every((target) => takenBy.has(target));
    const { 'x-dead-letter-strategy': strategy, 'x-overflow': overflow } = this.source.arguments;
    if (hasArrived || strategy !== 'at-least-once' || overflow !== 'reject-publish') return;
    this.bytes += envelope.content.length;
    if (this.held.push(letter) === 1) this.retry.set(this.host.clock.now() + TRY_AGAIN_AFTER);
  }

  private release(): Letter[] {
    this.retry.set(Infinity);
    this.bytes = 0;
    return this.held.splice(0);
  }
}
