import type { MessageHeaders, OutgoingMessage } from '../message/message.js';
import type { PartitionKey } from '../message/partition-key.js';
import type { ExchangeKey } from '../message/typed-keys.js';
import type { Duration } from '../util/duration.js';

export interface MessageOptions {
  /** From 0 to 255. Takes effect in a classic queue with `maxPriority`, and in a quorum queue. */
  readonly priority?: number;
  /** A `Date` value is sent as an ISO string. Headers that start with `x-warren-` are reserved, and are dropped. */
  readonly headers?: MessageHeaders;
  /** A random UUID by default. It stays the same across resends and retries. */
  readonly messageId?: string;
  readonly type?: string;
  /** Chooses the codec. By default `application/json`, or `application/octet-stream` for a Buffer. */
  readonly contentType?: string;
  /** How long the call may take. By default `publish.timeout`, or `rpc.timeout` for a request. */
  readonly timeout?: Duration;
  /** Aborts the call, which then rejects with `ABORTED`. */
  readonly signal?: AbortSignal;
}

export interface PublishOptions extends MessageOptions {
  /** Delays delivery by at least this long, up to a year. The message waits in the broker, and is routed when due. */
  readonly delay?: Duration;
  /** Delays delivery until this time: a `Date`, milliseconds since the epoch, or an ISO string with a time zone. */
  readonly deliverAt?: Date | number | string;
  /** The message's TTL: the broker drops or dead-letters it after this long in a queue. Not allowed with a delay. */
  readonly expiration?: Duration;
  readonly correlationId?: string;
  /**
   * In a queue with `partitions`, messages with the same key run one at a time and in order. It is a number, or a string
   * of 1 to 255 bytes, and overrides the contract's `partitionKey`. Other queues ignore it.
   */
  readonly partitionKey?: PartitionKey;
  /** True by default. If false, the message can be lost when the broker restarts. */
  readonly persistent?: boolean;
  /** True by default: an unroutable message fails with `UNROUTABLE`. If false, it is dropped and the call succeeds. */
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
 * Wraps each publish and RPC request, after the payload is encoded. It may change `message` before calling `next`,
 * which resolves on the broker's confirm. The call fails unless `next` is called and succeeds. Time spent here counts
 * toward the call's timeout. Retries, parked messages and RPC replies skip this middleware.
 */
export type PublishMiddleware = (message: OutgoingMessage, next: () => Promise<void>) => Promise<void>;
