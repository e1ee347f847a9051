import type { MessageHeaders, OutgoingMessage } from '../message/message.js';
import type { ExchangeKey } from '../message/typed-keys.js';
import type { Duration } from '../util/duration.js';

export interface MessageOptions {
  /** From 0 to 255. It counts in a queue with `maxPriority`, and in a quorum queue. */
  readonly priority?: number;
  /** A `Date` travels as an ISO string. Names that start with `x-warren-` are the module's, and are left out. */
  readonly headers?: MessageHeaders;
  /** A random UUID by default. It stays the same across resends and retries. */
  readonly messageId?: string;
  readonly type?: string;
  /** Chooses the codec. By default `application/json`, or `application/octet-stream` for a Buffer. */
  readonly contentType?: string;
  /** The call's deadline. By default `publish.timeout`, or `rpc.timeout` for a request. */
  readonly timeout?: Duration;
  /** Ends the call with `ABORTED`. */
  readonly signal?: AbortSignal;
}

export interface PublishOptions extends MessageOptions {
  /** The message waits in the broker at least this long, up to a year. Its bindings are matched when it is due. */
  readonly delay?: Duration;
  /** As `delay`, until this time: a `Date`, milliseconds since the epoch, or an ISO string with a time zone. */
  readonly deliverAt?: Date | number | string;
  /** The broker discards or dead-letters the message after this long in a queue. Not together with a delay. */
  readonly expiration?: Duration;
  readonly correlationId?: string;
  /** True by default. Otherwise a restart of the broker can lose the message. */
  readonly persistent?: boolean;
  /** True by default. Otherwise a message that no queue takes is dropped, and the call succeeds. */
  readonly mandatory?: boolean;
}

export interface BatchMessage extends PublishOptions {
  readonly exchange: ExchangeKey;
  readonly routingKey: string;
  readonly payload: unknown;
}

export interface PublishResult {
  readonly messageId: string;
}

/**
 * Wraps the sending of each message and request, after it is encoded. It may change `message` before it calls
 * `next`, which resolves on the confirm. The call fails unless `next` was called and succeeded, and the time spent
 * here counts toward its deadline. Retried and parked copies and RPC replies do not pass through it.
 */
export type PublishMiddleware = (message: OutgoingMessage, next: () => Promise<void>) => Promise<void>;
