import { RabbitError } from '../message/errors.js';
import { quote } from '../message/message.js';
import type { Delivery, Subscription } from '../transport/transport.js';
import type { BrokerCalls } from './broker-calls.js';

const SMALLEST_WINDOW = 256;
const LARGEST_WINDOW = 65_535;

/** After this long without a delivery, the broker is asked whether there are any more. */
const LULL = 250;

const RETURN_CHECKS = 20;

/**
 * Reads a queue from its head. A message that is kept stays unacked, and so has its place again after `close`.
 * Prefetch bounds what one consumer may hold, so a further one starts whenever the kept messages fill it.
 */
export class QueueReader {
  private readonly subscriptions: Subscription[] = [];
  private arrived: Delivery[] = [];
  private handedOut: Delivery[] = [];
  private wake: AbortController | undefined;
  private isOpen = false;
  private room = 0;
  private kept = 0;
  private failure: RabbitError | undefined;

  constructor(
    private readonly calls: BrokerCalls,
    private readonly queue: string,
  ) {}

  /**
   * The next messages in order, or none when the queue has no more. Each of the page before must be settled
   * by now, or else it is kept.
   */
  async nextPage(): Promise<readonly Delivery[]> {
    const kept = this.handedOut.filter(({ held }) => held).length;
    this.kept += kept;
    this.room -= kept;
    this.handedOut = [];
    await this.waitForDeliveries();
    [this.handedOut, this.arrived] = [this.arrived, []];
    return this.handedOut;
  }

  /** Gives back all that is unsettled. Never rejects. */
  async close(): Promise<void> {
    await this.cancel();
    const held = this.kept + [...this.handedOut, ...this.arrived].filter((delivery) => delivery.held).length;
    // Closing counts as a loss too.
    const isConnected = !this.failure;
    // A quorum queue takes messages back in the order in which they are given.
    for (const subscription of this.subscriptions) await subscription.close();
    if (held > 0 && isConnected) await this.waitForReturn(held);
  }

  private async waitForDeliveries(): Promise<void> {
    const startedAt = this.calls.now();
    while (this.arrived.length === 0 && !this.failure) {
      if (this.room < SMALLEST_WINDOW / 2) await this.cancel();
      if (!this.isOpen) await this.subscribe();
      if (this.arrived.length === 0) await this.calls.pause(LULL, (this.wake = new AbortController()).signal);
      if (this.arrived.length > 0 || this.failure) break;
      // What the broker had sent by then arrives before its answer to the cancel.
      if ((await this.calls.readyIn(this.queue)) === 0) return this.cancel();
      if (this.arrived.length === 0 && this.calls.now() - startedAt > this.calls.patience) {
        throw this.calls.late(`deliver from queue ${quote(this.queue)}`);
      }
    }
    if (this.failure) throw this.failure;
  }

  private async subscribe(): Promise<void> {
    // Growing with what is kept, so that a queue of millions needs tens of channels.
    this.room = Math.min(Math.max(SMALLEST_WINDOW, Math.floor(this.kept / 16)), LARGEST_WINDOW);
    const onDelivery = (delivery: Delivery): void => {
      this.arrived.push(delivery);
      this.wake?.abort();
    };
    const subscription = await this.calls.consume({ queue: this.queue, prefetch: this.room, onDelivery });
    this.subscriptions.push(subscription);
    this.isOpen = true;
    void subscription.lost.then((reason) => this.lose(reason));
  }

  private async cancel(): Promise<void> {
    if (this.isOpen) await this.subscriptions.at(-1)?.cancel();
    this.isOpen = false;
  }

  private lose(reason: string): void {
    this.failure = new RabbitError(
      'CONNECTION_FAILED',
      `Reading queue ${quote(this.queue)} ended: ${reason}.`,
    );
    this.wake?.abort();
  }

  /** A quorum queue takes a moment, in which the next reader would find too few. */
  private async waitForReturn(held: number): Promise<void> {
    try {
      for (let check = 0; check < RETURN_CHECKS; check++) {
        if ((await this.calls.inspect(this.queue)).messages >= held) return;
        await this.calls.pause(50);
      }
    } catch {
      // The broker has them either way.
    }
  }
}
