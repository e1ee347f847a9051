/** `queue` is the queue's key in the configuration. `error` is what the handler threw, and `cause` is its message. */
export type ConsumerEvent =
  | { readonly type: 'consumer.started' | 'consumer.paused' | 'consumer.stopped'; readonly queue: string }
  | {
      readonly type: 'consumer.lost' | 'consumer.stalled' | 'consumer.warning';
      readonly queue: string;
      readonly reason: string;
    }
  | { readonly type: 'breaker.opened' | 'breaker.closed'; readonly queue: string }
  | (MessageFailure & { readonly type: 'message.retried'; readonly delay: number })
  | (MessageFailure & {
      /** `message.rejected` means that the message was rejected, so the broker dead-letters or drops it. */
      readonly type: 'message.parked' | 'message.dropped' | 'message.rejected';
      readonly reason: string;
    })
  | (MessageFailure & { readonly type: 'request.failed' });

export interface MessageFailure {
  readonly queue: string;
  readonly messageId: string | undefined;
  /** How many attempts the message has used. */
  readonly attempts: number;
  readonly cause: string;
  readonly error: unknown;
}

/**
 * `active`: the consumer has received a message since it subscribed, or is a classic queue's only consumer. `standby`:
 * another consumer was there first, and there is no sign of a takeover. `unknown`: there is no sign of either.
 */
export type ConsumerActivity = 'active' | 'standby' | 'unknown';

export interface ConsumerStatus {
  /** The queue's key in the configuration. */
  readonly queue: string;
  /**
   * `stalled`: the consumer holds messages but cannot start any. `recovering`: it lost its subscription and is
   * subscribing again. `paused`: the app paused it.
   */
  readonly state: 'starting' | 'running' | 'stalled' | 'recovering' | 'paused' | 'stopped';
  /** Why the consumer is stalled or recovering. */
  readonly reason?: string;
  /** The number of handler calls in progress. A batch counts as one call. */
  readonly running: number;
  /** The number of received messages that wait for flow control or for a retry in place. */
  readonly waiting: number;
  /** The circuit breaker's state, if the queue has one. While `probing`, it lets one test message through. */
  readonly breaker?: 'closed' | 'open' | 'probing';
  /**
   * Present while the consumer is subscribed to a queue with `singleActiveConsumer` or `partitions`. On standby, `state`
   * is `running`. With `partitions`, it is `active` if any partition is, and otherwise `unknown`.
   */
  readonly activity?: ConsumerActivity;
  /** Present for a queue with `partitions`. */
  readonly partitions?: PartitionStatus;
}

export interface PartitionStatus {
  readonly count: number;
  /** How many partitions this instance is subscribed to, on standby or not. It equals `count` while all is well. */
  readonly subscribed: number;
  /** The partitions of which this instance holds a message, or finished one in the last 5 s. */
  readonly active: readonly number[];
}
