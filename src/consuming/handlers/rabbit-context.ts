import { type Duration, DURATION_HINT, MAX_DELAY, parseDuration } from '../../util/duration.js';
import { RabbitError } from '../../util/errors.js';
import type { EncodedProperties, MessageHeaders, MessageProperties } from '../../message/message.js';
import type { IncomingMessage } from '../delivery/incoming-message.js';
import type { AttemptResult } from '../settlement/decide.js';
import { readPartitionKey } from '../../message/partition-key.js';

/** What a `RabbitContext` needs from the attempt that it belongs to. */
interface ContextOwner {
  readonly signal: AbortSignal;
  setResult(result: AttemptResult): void;
  beginLockWait(): () => void;
}

/** Describes one attempt to handle a message, and settles it. Only the first call of ack, retry, park, etc. counts. */
export class RabbitContext {
  /** The message id, which stays the same across resends, retries and replays. Undefined if the publisher set none. */
  readonly messageId: string | undefined;
  readonly correlationId: string | undefined;
  /** The exchange of the first delivery. A delay or a retry does not change it. */
  readonly exchange: string;
  /** The routing key of the first delivery. A delay or a retry does not change it. */
  readonly routingKey: string;
  /** The queue's name on the broker. */
  readonly queue: string;
  readonly headers: Readonly<MessageHeaders>;
  readonly properties: Readonly<MessageProperties>;
  /** The raw message body, before decoding. */
  readonly content: Buffer;
  /** The number of this attempt, starting at 1. */
  readonly attempt: number;
  /** True if a consumer received the message before and never settled it, so it may already have been handled. */
  readonly redelivered: boolean;
  readonly #owner: ContextOwner;
  readonly #encoded: EncodedProperties | undefined;

  /** @internal */
  constructor(
    { delivery, queue, exchange, routingKey, redelivered }: IncomingMessage,
    attempt: number,
    owner: ContextOwner,
  ) {
    this.messageId = delivery.properties.messageId;
    this.correlationId = delivery.properties.correlationId;
    this.exchange = exchange;
    this.routingKey = routingKey;
    this.queue = queue.name;
    this.headers = delivery.properties.headers;
    this.properties = delivery.properties;
    this.content = delivery.content;
    this.attempt = attempt;
    this.redelivered = redelivered;
    this.#owner = owner;
    this.#encoded = delivery.encodedProperties;
  }

  /** The `partitionKey` that the message was published with, as a string. Undefined if it has none. */
  get partitionKey(): string | undefined {
    return readPartitionKey(this.headers);
  }

  /** Aborts at the queue's `timeout`, at an RPC caller's deadline, and when shutdown stops waiting for the handler. */
  get signal(): AbortSignal {
    return this.#owner.signal;
  }

  /**
   * The exact value of a header that holds a whole number, such as a Java `long`. In `headers` it is a `number`, which
   * is rounded above 2^53. Undefined if the header is missing or holds anything else.
   */
  bigIntHeader(name: string): bigint | undefined {
    return this.#encoded?.bigIntHeader(name);
  }

  /** @internal */
  beginLockWait(): () => void {
    return this.#owner.beginLockWait();
  }

  /** Acknowledges the message. */
  ack(): void {
    this.#owner.setResult({ kind: 'done' });
  }

  /**
   * Retries like a throw does: it uses an attempt, and parks after the last. A bad `delay` throws `INVALID_MESSAGE`.
   */
  retry(delay?: Duration): void {
    const wait = parseDuration(delay);
    if (delay !== undefined && !(wait !== undefined && wait <= MAX_DELAY)) {
      throw new RabbitError(
        'INVALID_MESSAGE',
        `The delay of ctx.retry() must be ${DURATION_HINT}, and at most a year.`,
      );
    }
    this.#owner.setResult({
      kind: 'failed',
      error: 'the handler called ctx.retry()',
      thrown: false,
      delay: wait,
    });
  }

  /** Returns the message to its queue after a short pause, without using an attempt. */
  requeue(): void {
    this.#owner.setResult({ kind: 'requeued' });
  }

  /** Rejects the message, so that the broker dead-letters it. If the queue has no `deadLetter`, it is parked. */
  reject(): void {
    this.#owner.setResult({ kind: 'rejected' });
  }

  /** Moves the message to the parking queue without retrying. `reason` goes into its `x-warren-reason` header. */
  park(reason?: string): void {
    this.#owner.setResult({
      kind: 'parked',
      reason: reason ?? 'requested',
      error: reason ?? 'the handler called ctx.park()',
    });
  }
}
