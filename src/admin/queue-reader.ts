import { RabbitError } from '../util/errors.js';
import { quote } from '../message/message.js';
import { ignore } from '../util/async.js';
import type { Delivery, Subscription } from '../transport/transport.js';
import type { BrokerCalls } from './broker-calls.js';

const SMALLEST_WINDOW = 256;
const LARGEST_WINDOW = 65_535;

/** After this long without a delivery, the broker is asked whether there are any more. */
const LULL = 250;

const RETURN_CHECKS = 100;
const RETURN_PAUSE = 20;

export interface Reader {
  /**
   * The next messages in order, or none when the queue has no more. Each of the page before must be acked by now,
   * or else it stays in the queue. `wanted` is how many more the caller needs, and may be exceeded.
   */
  nextPage(wanted?: number): Promise<readonly Delivery[]>;
  /** Leaves all that is not acked in the queue, in its order. */
  close(): Promise<void>;
}

/** One consumer of the queue, and how many messages it keeps. */
interface Holder {
  readonly subscription: Subscription;
  kept: number;
}

/**
 * Reads a queue from its head. A message that is kept stays unacked, and so has its place again after `close`.
 * Prefetch bounds what one consumer may hold, so a further one starts whenever the kept messages fill it.
 */
export class QueueReader implements Reader {
  private readonly holders: Holder[] = [];
  private arrived: Delivery[] = [];
  private handedOut: Delivery[] = [];
  private wake: AbortController | undefined;
  private isOpen = false;
  private room = 0;
  private failure: RabbitError | undefined;

  constructor(
    private readonly calls: BrokerCalls,
    private readonly queue: string,
  ) {}

  async nextPage(): Promise<readonly Delivery[]> {
    this.keep(this.handedOut);
    this.handedOut = [];
    await this.waitForDeliveries();
    [this.handedOut, this.arrived] = [this.arrived, []];
    return this.handedOut;
  }

  /** Gives back all that is unsettled. Never rejects. */
  async close(): Promise<void> {
    await this.cancel();
    this.keep([...this.handedOut, ...this.arrived]);
    let expected = this.failure || this.kept === 0 ? undefined : await this.ready();
    // A quorum queue takes messages back in the order in which it hears of the closes, which is a moment later.
    for (const { subscription, kept } of this.holders) {
      await subscription.close();
      if (expected !== undefined && !(await this.reaches((expected += kept)))) expected = undefined;
    }
  }

  private get kept(): number {
    return this.holders.reduce((sum, { kept }) => sum + kept, 0);
  }

  /** A further consumer starts only when nothing else is open, so these came to the last one. */
  private keep(deliveries: readonly Delivery[]): void {
    const kept = deliveries.filter(({ held }) => held).length;
    if (kept > 0) this.holders.at(-1)!.kept += kept;
    this.room -= kept;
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
    this.holders.push({ subscription, kept: 0 });
    this.isOpen = true;
    void subscription.lost.then((reason) => this.lose(reason));
  }

  private async cancel(): Promise<void> {
    if (this.isOpen) await this.holders.at(-1)?.subscription.cancel();
    this.isOpen = false;
  }

  private lose(reason: string): void {
    this.failure = new RabbitError(
      'CONNECTION_FAILED',
      `Reading queue ${quote(this.queue)} ended: ${reason}.`,
    );
    this.wake?.abort();
  }

  /** False if the ready messages stay too few, as when someone else takes them. */
  private async reaches(count: number): Promise<boolean> {
    for (let check = 0; check < RETURN_CHECKS; check++) {
      const ready = await this.ready();
      if (ready === undefined || ready >= count) return ready !== undefined;
      await this.calls.pause(RETURN_PAUSE).catch(ignore);
    }
    return false;
  }

  /** Undefined if the broker cannot be asked. It gets the messages back either way. */
  private ready(): Promise<number | undefined> {
    return this.calls.inspect(this.queue).then(
      ({ messages }) => messages,
      () => undefined,
    );
  }
}
