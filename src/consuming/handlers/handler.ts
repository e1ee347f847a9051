import type { StandardSchemaV1 } from '@standard-schema/spec';
import type { Contract } from '../../message/contract.js';
import type { Duration } from '../../util/duration.js';
import type { IncomingMessage } from '../delivery/incoming-message.js';
import type { AttemptResult } from '../settlement/decide.js';
import type { RabbitContext } from './rabbit-context.js';

// oxlint-disable-next-line no-explicit-any -- a decorator cannot infer the payload of the method below it
export interface HandlerOptions<Payload = any> {
  /** The routing keys that it takes, as topic patterns. By default `#`, which is all. The most specific handler runs. */
  readonly routingKey?: string | readonly string[];
  /** Any Standard Schema. The handler gets its output; a payload that fails it is never retried. */
  readonly schema?: StandardSchemaV1<unknown, Payload>;
  /**
   * Messages with the same key run one at a time, in order, and retry in place. It sees the payload as decoded,
   * before `schema` and pipes. A message whose key is `undefined` waits for no other.
   */
  readonly orderBy?: (payload: Payload, ctx: RabbitContext) => string | number | undefined;
}

// oxlint-disable-next-line no-explicit-any -- as above
export interface SubscribeOptions<Payload = any> extends HandlerOptions<Payload> {
  /** `auto` acks once the handler has resolved; `manual` leaves it to the handler. By default, the queue's mode. */
  readonly ack?: 'auto' | 'manual';
  /** The handler gets arrays of payloads and contexts: `size` messages, or those that came within `wait`. */
  readonly batch?: { readonly size: number; readonly wait: Duration };
}

export interface WithContract<Kind extends Contract = Contract> {
  /**
   * The contract of the messages that it takes, in place of `routingKey` and `schema`. Start-up fails if no
   * binding can deliver them to the queue.
   */
  readonly message?: Kind;
}

/** A function that takes a queue's messages, with all that the consumer must know of it. */
export interface Handler {
  /** For messages to people, such as `CouponHandlers.release`. */
  readonly name: string;
  readonly options: SubscribeOptions & WithContract;
  /** With `batch`, both arguments are arrays. */
  readonly run: (payload: unknown, ctx: RabbitContext | RabbitContext[]) => unknown;
  /** Present if the handler answers requests. */
  readonly responder?: Responder;
}

/** An attempt, as a responder may see and steer it. */
export interface RunningAttempt {
  readonly incoming: IncomingMessage;
  readonly route: { readonly handler: Handler };
  readonly ctx: RabbitContext;
  readonly signal: AbortSignal;
  /** Takes the place of failing at the queue's timeout. */
  onTimeout: ((error: Error) => void) | undefined;
  setResult(result: AttemptResult): void;
  /** Fires the signal after `delay`, in place of any earlier call, without ending the attempt. */
  abortAfter(delay: number): void;
}

/** Stands around a handler, and sends what comes of it to the caller. */
export interface Responder {
  /** `work` runs the whole chain, and passes the handler's result to the function that it is given. */
  serve(
    attempt: RunningAttempt,
    work: (reply: (result: unknown) => Promise<void>) => Promise<void>,
  ): Promise<void>;
}

/**
 * Wraps each attempt at each message, before it is decoded. `next` rejects with the handler's error. Middleware
 * that swallows the error, or never calls `next`, has handled the message.
 */
export type ConsumeMiddleware = (ctx: RabbitContext, next: () => Promise<void>) => Promise<void>;
