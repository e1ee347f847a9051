import { type Duration, DURATION_HINT, MAX_DELAY, parseDuration } from '../../util/duration.js';
import { RabbitError } from '../../util/errors.js';
import type { MessageHeaders, MessageProperties } from '../../message/message.js';
import type { IncomingMessage } from '../delivery/incoming-message.js';
import type { AttemptResult } from '../settlement/decide.js';

/** What a context needs of the attempt that it belongs to. */
interface ContextOwner {
  readonly signal: AbortSignal;
  setResult(result: AttemptResult): void;
}

/** One attempt at one message. The first settlement wins; later ones do nothing. */
export class RabbitContext {
  /** The same across resends, retries and replays. Undefined if another publisher set none. */
  readonly messageId: string | undefined;
  readonly correlationId: string | undefined;
  /** As first delivered, also after a delay or a retry. */
  readonly exchange: string;
  /** As first delivered, also after a delay or a retry. */
  readonly routingKey: string;
  /** The queue's name on the broker. */
  readonly queue: string;
  readonly headers: Readonly<MessageHeaders>;
  readonly properties: Readonly<MessageProperties>;
  /** The body as it arrived. */
  readonly content: Buffer;
  /** Counts from 1. */
  readonly attempt: number;
  /** Whether a consumer had it before and never settled it. It may then have been handled already. */
  readonly redelivered: boolean;
  readonly #owner: ContextOwner;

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
  }

  /** Fires at the queue's `timeout`, at an RPC caller's deadline, and when shutdown stops waiting. */
  get signal(): AbortSignal {
    return this.#owner.signal;
  }

  /** The message is done. */
  ack(): void {
    this.#owner.setResult({ kind: 'done' });
  }

  /** As a throw: it uses up an attempt, and after the last one the message is parked. */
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

  /** Gives it back to the broker after a pause, without using up an attempt. */
  requeue(): void {
    this.#owner.setResult({ kind: 'requeued' });
  }

  /** The broker dead-letters it. If the queue has no `deadLetter`, it is parked. */
  reject(): void {
    this.#owner.setResult({ kind: 'rejected' });
  }

  /** Parks it at once. `reason` goes into the copy's `x-warren-reason`. */
  park(reason?: string): void {
    this.#owner.setResult({
      kind: 'parked',
      reason: reason ?? 'requested',
      error: reason ?? 'the handler called ctx.park()',
    });
  }
}
