import { type Clock, systemClock } from '../message/clock.js';
import { aborted, RabbitError } from '../message/errors.js';
import type { OutgoingMessage } from '../message/message.js';
import { Roll } from '../message/roll.js';
import { onAbort } from '../message/waiting.js';
import { describeDestination } from '../topology/delay-ladder.js';
import type { CallLimits, Parcel, TransportOptions } from '../transport/transport.js';

/** Where a publish waits for its next step. */
export interface Line {
  /** Returns its place. */
  add(publish: PendingPublish): number;
  delete(place: number): unknown;
}

/** What counts toward the bounds together. */
interface Usage {
  count: number;
  bytes: number;
}

/** A publish that has not settled. It settles once: by the broker's answer, its deadline, or its signal. */
export class PendingPublish {
  readonly outcome: Promise<void>;
  readonly message: OutgoingMessage;
  readonly bytes: number;
  settled = false;
  /** Whether it ever went to the socket, and so may have arrived. */
  written = false;
  /** How often it was unconfirmed when the broker closed the channel, and so may have been the cause. */
  suspicions = 0;
  private line: Line | undefined;
  private place = 0;
  private readonly ticket: number;
  private resolve!: () => void;
  private reject!: (error: RabbitError) => void;
  private cancelTimer: () => void;
  private readonly stopListening: () => void;

  constructor(
    parcel: Parcel,
    private readonly limits: CallLimits,
    private readonly backlog: Backlog,
    private readonly usage: Usage,
  ) {
    this.message = parcel.message;
    this.bytes = parcel.bytes;
    this.ticket = backlog.pending.add(this);
    usage.count += 1;
    usage.bytes += this.bytes;
    this.outcome = new Promise((resolve, reject) => {
      this.resolve = resolve;
      this.reject = reject;
    });
    this.cancelTimer = this.startTimer(limits.spent);
    this.stopListening = onAbort(limits.signal, () => this.fail(aborted(limits.signal, this.written)));
  }

  /** Whether it is written with nothing else on its way, so that a further refusal can only be its own. */
  get goesAlone(): boolean {
    return this.suspicions > 1;
  }

  /** Moves it to the end of a line, which it leaves when it settles. */
  join(line: Line): void {
    if (this.settled) return;
    this.line?.delete(this.place);
    this.line = line;
    this.place = line.add(this);
  }

  markWritten(): void {
    this.written = true;
    this.limits.onWrite?.();
  }

  confirm(): void {
    if (this.finish()) this.resolve();
  }

  fail(error: RabbitError): void {
    if (this.finish()) this.reject(error);
  }

  giveUp(when: string): void {
    this.fail(this.lateness(when));
  }

  private startTimer(spent = 0): () => void {
    const { timeout } = this.limits;
    return this.backlog.clock.after(Math.max(timeout - spent, 0), () => {
      const late = this.lateness(`within ${timeout} ms`);
      // One that goes alone holds up all others.
      if (this.written && !this.goesAlone && this.limits.waitsOn?.(late) && !this.settled)
        this.cancelTimer = this.startTimer();
      else this.fail(late);
    });
  }

  private lateness(when: string): RabbitError {
    const subject = `The message to ${describeDestination(this.message)}`;
    const why = this.backlog.explainWait();
    return this.written
      ? new RabbitError(
          'UNCONFIRMED',
          `${subject} was written, but not confirmed ${when}: ${why}. It may have arrived.`,
        )
      : new RabbitError(
          'NOT_SENT',
          `${subject} could not be written ${when}: ${why}. It is safe to send it again.`,
        );
  }

  private finish(): boolean {
    if (this.settled) return false;
    this.settled = true;
    this.cancelTimer();
    this.stopListening();
    this.line?.delete(this.place);
    this.backlog.pending.delete(this.ticket);
    this.usage.count -= 1;
    this.usage.bytes -= this.bytes;
    return true;
  }
}

/**
 * Bounds the publishes that are not settled, by count and by bytes. The app's and the module's own each have the whole
 * of the bounds, or callers that take every free place would keep consumers from parking, retrying and replying.
 */
export class Backlog {
  readonly pending = new Roll<PendingPublish>();
  private readonly ofApp: Usage = { count: 0, bytes: 0 };
  private readonly ofModule: Usage = { count: 0, bytes: 0 };
  private closed = false;

  constructor(
    private readonly bounds: TransportOptions['backlog'],
    /** Why publishes are waiting just now. */
    readonly explainWait: () => string,
    readonly clock: Clock = systemClock,
  ) {}

  /** Throws `NOT_SENT` past a bound, and `ABORTED` for a signal that has fired. */
  admit(parcel: Parcel, limits: CallLimits): PendingPublish {
    if (limits.signal?.aborted) throw aborted(limits.signal, false);
    const usage = parcel.isFromApp ? this.ofApp : this.ofModule;
    const obstacle = this.obstacleTo(parcel, usage);
    if (obstacle) {
      throw new RabbitError(
        'NOT_SENT',
        `The message to ${describeDestination(parcel.message)} was not sent: ${obstacle}.`,
      );
    }
    return new PendingPublish(parcel, limits, this, usage);
  }

  /** Admits no more, and resolves when all that is here has settled. */
  async flush(): Promise<void> {
    this.closed = true;
    await Promise.allSettled(this.pending.all().map(({ outcome }) => outcome));
  }

  abandon(): void {
    for (const publish of this.pending.all()) publish.giveUp('before the app shut down');
  }

  private obstacleTo({ bytes }: Parcel, usage: Usage): string | undefined {
    const { maxPending, maxPendingBytes } = this.bounds;
    if (this.closed) return 'the app has shut down';
    // A lone message always fits, or one larger than the bound could never be parked.
    if (usage.count === 0) return undefined;
    if (usage.count >= maxPending) return this.full(`publish.maxPending (${maxPending})`);
    return usage.bytes + bytes > maxPendingBytes
      ? this.full(`publish.maxPendingBytes (${maxPendingBytes})`)
      : undefined;
  }

  private full(bound: string): string {
    return `the backlog has reached ${bound}, and ${this.explainWait()}. Slow down, or raise the bound`;
  }
}
