import type { OutgoingMessage } from '../message/message.js';
import { describeDestination } from '../topology/delay-ladder.js';
import { onAbort } from '../util/async.js';
import { type Clock, systemClock } from '../util/clock.js';
import { abortedError, RabbitError } from '../util/errors.js';
import { SequenceMap } from '../util/sequence-map.js';
import { notSent } from './broker-errors.js';
import type { BufferLimits, CallLimits, PreparedMessage } from './transport.js';

/** A list in which a publish waits for its next step, such as being written or being confirmed. */
export interface PendingList {
  /** Returns the key to pass to `delete`. */
  add(publish: PendingPublish): number;
  delete(key: number): unknown;
}

interface Usage {
  count: number;
  bytes: number;
}

/** A publish in progress. It settles exactly once: on the broker's answer, its timeout or its abort signal. */
export class PendingPublish {
  readonly outcome: Promise<void>;
  readonly message: OutgoingMessage;
  readonly bytes: number;
  settled = false;
  /** Whether the message was ever written to the socket, in which case the broker may have received it. */
  written = false;
  /** How many times the broker closed the channel while this message was unconfirmed, possibly because of it. */
  channelFailures = 0;
  private list: PendingList | undefined;
  private listKey = 0;
  private readonly bufferKey: number;
  private resolve!: () => void;
  private reject!: (error: RabbitError) => void;
  private cancelTimer: () => void;
  private readonly stopListening: () => void;

  constructor(
    prepared: PreparedMessage,
    private readonly limits: CallLimits,
    private readonly buffer: PublishBuffer,
    private readonly usage: Usage,
  ) {
    this.message = prepared.message;
    this.bytes = prepared.bytes;
    this.bufferKey = buffer.pending.add(this);
    usage.count += 1;
    usage.bytes += this.bytes;
    this.outcome = new Promise((resolve, reject) => {
      this.resolve = resolve;
      this.reject = reject;
    });
    this.cancelTimer = this.startTimer(limits.spent);
    this.stopListening = onAbort(limits.signal, () => this.fail(abortedError(limits.signal, this.written)));
  }

  /** Whether to write this message with no other in flight, so that a channel error identifies it as the cause. */
  get isIsolated(): boolean {
    return this.channelFailures > 1;
  }

  /** Moves the publish from its current list to the end of another. It leaves that list when it settles. */
  moveTo(list: PendingList): void {
    if (this.settled) return;
    this.list?.delete(this.listKey);
    this.list = list;
    this.listKey = list.add(this);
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
    this.fail(this.timeoutError(when));
  }

  private startTimer(spent = 0): () => void {
    const { timeout } = this.limits;
    return this.buffer.clock.after(Math.max(timeout - spent, 0), () => {
      const error = this.timeoutError(`within ${timeout} ms`);
      // An isolated publish blocks all other publishes, so its timeout is never extended.
      if (this.written && !this.isIsolated && this.limits.keepWaiting?.(error) && !this.settled)
        this.cancelTimer = this.startTimer();
      else this.fail(error);
    });
  }

  private timeoutError(when: string): RabbitError {
    const subject = `The message to ${describeDestination(this.message)}`;
    const why = this.buffer.explainWait();
    const [code, text] = this.written
      ? (['UNCONFIRMED', `was written, but not confirmed ${when}: ${why}. It may have arrived.`] as const)
      : (['NOT_SENT', `could not be written ${when}: ${why}. It is safe to send it again.`] as const);
    return new RabbitError(code, `${subject} ${text}`);
  }

  private finish(): boolean {
    if (this.settled) return false;
    this.settled = true;
    this.cancelTimer();
    this.stopListening();
    this.list?.delete(this.listKey);
    this.buffer.pending.delete(this.bufferKey);
    this.usage.count -= 1;
    this.usage.bytes -= this.bytes;
    return true;
  }
}

/**
 * Limits the number and total size of unconfirmed publishes. The app's messages and the module's own are counted
 * separately, so that a busy app cannot stop consumers from parking, retrying and replying.
 */
export class PublishBuffer {
  readonly pending = new SequenceMap<PendingPublish>();
  private readonly appUsage: Usage = { count: 0, bytes: 0 };
  private readonly moduleUsage: Usage = { count: 0, bytes: 0 };
  private closed = false;

  constructor(
    private readonly limits: BufferLimits,
    /** Describes why publishes are currently waiting, for error messages. */
    readonly explainWait: () => string,
    readonly clock: Clock = systemClock,
  ) {}

  /** Throws `NOT_SENT` if the buffer is full or closed, and `ABORTED` if the caller's signal has already fired. */
  add(prepared: PreparedMessage, limits: CallLimits): PendingPublish {
    if (limits.signal?.aborted) throw abortedError(limits.signal, false);
    const usage = prepared.isFromApp ? this.appUsage : this.moduleUsage;
    if (this.closed) throw notSent(prepared.message, 'the app has shut down');
    const limit = exceededLimit(this.limits, usage, prepared.bytes);
    if (limit) throw notSent(prepared.message, describeFullBuffer(limit, this.explainWait()));
    return new PendingPublish(prepared, limits, this, usage);
  }

  /** Stops accepting publishes, and resolves when all pending ones have settled. */
  async flush(): Promise<void> {
    this.closed = true;
    await Promise.allSettled(this.pending.all().map(({ outcome }) => outcome));
  }

  failAll(): void {
    for (const publish of this.pending.all()) publish.giveUp('before the app shut down');
  }
}

/** Names the limit that adding `bytes` would exceed. An empty buffer accepts any message, so any can be parked. */
export function exceededLimit(limits: BufferLimits, usage: Usage, bytes: number): string | undefined {
  const { maxPending, maxPendingBytes } = limits;
  if (usage.count === 0) return undefined;
  if (usage.count >= maxPending) return `publish.maxPending (${maxPending})`;
  return usage.bytes + bytes > maxPendingBytes ? `publish.maxPendingBytes (${maxPendingBytes})` : undefined;
}

export function describeFullBuffer(limit: string, why: string): string {
  return `the publish buffer has reached ${limit}, and ${why}. Slow down, or raise the limit`;
}
