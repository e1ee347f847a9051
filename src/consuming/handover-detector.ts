import type { Transport } from '../transport/transport.js';
import { deferred, ignore, sleep } from '../util/async.js';

/** The time between checks. Two in a row must agree, to ignore a delivery that is merely on its way. */
const CHECK_INTERVAL = 2000;

export interface WatchedSubscription {
  /** The partition's name on the broker. */
  readonly name: string;
  readonly prefetch: number;
  /** Aborts when the subscription ends. */
  readonly signal: AbortSignal;
  /** Whether a handler is running, so that another instance must not get the messages yet. */
  isBusy(): boolean;
}

/**
 * Detects that RabbitMQ wants to hand a partition to another instance. It then stops delivering, and waits until this
 * one has settled all that it holds, so one message with a long retry delay would hold up all the other keys. AMQP gives
 * no notice: the sign is that messages are ready and the prefetch has room, but nothing arrives.
 */
export class HandoverDetector {
  private readonly found = deferred();
  /** Resolves when the subscription should end, so that its waiting messages go to the other instance. */
  readonly detected: Promise<void> = this.found.promise;
  private holding = 0;
  private deliveries = 0;
  private isWatching = false;

  constructor(
    private readonly subscription: WatchedSubscription,
    private readonly transport: Transport,
  ) {}

  onDelivery(): void {
    this.holding += 1;
    this.deliveries += 1;
    if (!this.isWatching) void this.watchWhileHolding();
  }

  onFinished(): void {
    this.holding -= 1;
  }

  private async watchWhileHolding(): Promise<void> {
    const { signal } = this.subscription;
    this.isWatching = true;
    for (let signs = 0; this.holding > 0 && !signal.aborted;) {
      const { deliveries } = this;
      await sleep(this.transport.clock, CHECK_INTERVAL, signal);
      signs = (await this.isWithheld(deliveries)) ? signs + 1 : 0;
      if (signs >= 2 && !this.subscription.isBusy()) return this.found.resolve();
    }
    this.isWatching = false;
  }

  private async isWithheld(deliveriesBefore: number): Promise<boolean> {
    const { name, prefetch, signal } = this.subscription;
    const hasRoom = (): boolean =>
      !signal.aborted && this.deliveries === deliveriesBefore && this.holding > 0 && this.holding < prefetch;
    if (!hasRoom()) return false;
    const counts = await this.transport.inspect(name, signal).catch(ignore);
    return !!counts && counts.messages > 0 && hasRoom();
  }
}
