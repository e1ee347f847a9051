/** `queue` is the key in the configuration. `error` is what the handler threw, and `cause` its text. */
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
      /** `rejected`: it was given up on, and left to the broker to dead-letter or drop. */
      readonly type: 'message.parked' | 'message.dropped' | 'message.rejected';
      readonly reason: string;
    })
  | (MessageFailure & { readonly type: 'request.failed' });

export interface MessageFailure {
  readonly queue: string;
  readonly messageId: string | undefined;
  /** The attempts that it has used up. */
  readonly attempts: number;
  readonly cause: string;
  readonly error: unknown;
}

export interface ConsumerStatus {
  /** The key in the configuration. */
  readonly queue: string;
  /**
   * `stalled` is a consumer that holds messages and can start none; `recovering` is one that has died and is being
   * brought back; `paused` is on purpose.
   */
  readonly state: 'starting' | 'running' | 'stalled' | 'recovering' | 'paused' | 'stopped';
  /** Why it is stalled or recovering. */
  readonly reason?: string;
  /** Handler calls under way. A batch is one. */
  readonly running: number;
  /** Messages that are here but have not started: held back by a control, or between two attempts in place. */
  readonly waiting: number;
  /** Present when the queue has a breaker. `probing` is an open breaker that lets one message through. */
  readonly breaker?: 'closed' | 'open' | 'probing';
}
