import type { StandardSchemaV1 } from '@standard-schema/spec';
import type { Contract } from '../../message/contract.js';
import type { Duration } from '../../util/duration.js';
import type { IncomingMessage } from '../delivery/incoming-message.js';
import type { AttemptResult } from '../settlement/decide.js';
import type { RabbitContext } from './rabbit-context.js';

// oxlint-disable-next-line no-explicit-any -- a decorator cannot infer the payload of the method below it
export interface HandlerOptions<Payload = any> {
  /**
   * The routing keys to handle, as topic patterns. Default: `#` (all). If several match, the most specific one wins.
   */
  readonly routingKey?: string | readonly string[];
  /** A Standard Schema that validates the payload. The handler gets its output. An invalid payload is never retried. */
  readonly schema?: StandardSchemaV1<unknown, Payload>;
  /**
   * Returns a message's order key. Messages with the same key run one at a time, in order, and are retried in place. It
   * gets the decoded payload, before `schema` and pipes. A message whose key is `undefined` is not ordered.
   */
  readonly orderBy?: (payload: Payload, ctx: RabbitContext) => string | number | undefined;
}

// oxlint-disable-next-line no-explicit-any -- a decorator cannot infer the payload of the method below it
export interface SubscribeOptions<Payload = any> extends HandlerOptions<Payload> {
  /** `auto` acknowledges when the handler resolves; with `manual` the handler must. Default: the queue's `ack`. */
  readonly ack?: 'auto' | 'manual';
  /** Calls the handler with arrays of payloads and contexts: `size` messages, or those that arrived within `wait`. */
  readonly batch?: { readonly size: number; readonly wait: Duration };
}

export interface WithContract<Kind extends Contract = Contract> {
  /**
   * The contract of the messages to handle, instead of `routingKey` and `schema`. Start-up fails if no binding delivers
   * them to the queue.
   */
  readonly message?: Kind;
}

/** A function that handles a queue's messages, with its options. */
export interface Handler {
  /** The handler's name in logs and errors, such as `CouponHandlers.release`. */
  readonly name: string;
  readonly options: SubscribeOptions & WithContract;
  /** Calls the user's handler. With the `batch` option, both arguments are arrays. */
  readonly run: (payload: unknown, ctx: RabbitContext | RabbitContext[]) => unknown;
  /** If set, the handler takes the messages with this `type` property, whatever their routing key, and no others. */
  readonly messageType?: string;
  /** Sends the reply. Present only for an RPC handler. */
  readonly responder?: Responder;
}

/** The part of a running attempt that an RPC responder may read and control. */
export interface RunningAttempt {
  readonly incoming: IncomingMessage;
  readonly route: { readonly handler: Handler };
  readonly ctx: RabbitContext;
  readonly signal: AbortSignal;
  /** If set, this is called at the queue's timeout instead of failing the attempt. */
  onTimeout: ((error: Error) => void) | undefined;
  setResult(result: AttemptResult): void;
  /** Aborts the handler's signal after `delay` without ending the attempt. Replaces any earlier call. */
  abortAfter(delay: number): void;
}

/** Wraps an RPC handler, and sends its result or error to the caller. */
export interface Responder {
  /** `work` runs middleware, decoding, validation and the handler, and passes the handler's result to `reply`. */
  serve(
    attempt: RunningAttempt,
    work: (reply: (result: unknown) => Promise<void>) => Promise<void>,
  ): Promise<void>;
}

/**
 * Wraps every attempt to handle a message, before the message is decoded. `next` rejects with the handler's error. If
 * the middleware swallows that error or never calls `next`, the message counts as handled.
 */
export type ConsumeMiddleware = (ctx: RabbitContext, next: () => Promise<void>) => Promise<void>;
