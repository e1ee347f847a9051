import { deferred, sharedAbortController } from '../util/async.js';

/** One period of a consumer's life, from a start or resume to the next pause or stop. It can span reconnects. */
export class ConsumerRun {
  /** Aborted when the consumer is asked to pause or stop. */
  readonly stop = sharedAbortController();
  /** Aborted when shutdown stops waiting for the running handlers. */
  readonly abandon = sharedAbortController();
  readonly subscribed = deferred();
  /** Resolves once the consumer will start no more messages. */
  readonly noNewMessages = deferred();
  finished: Promise<void> = Promise.resolve();
  /** The subscriptions that are open or being opened. A partitioned queue has one for each partition. */
  subscriptions = 0;
  isShuttingDown = false;

  /**
   * `justDeclared` is true only at start-up. Later, the queue may have expired or been deleted, so it is redeclared.
   */
  constructor(readonly justDeclared: boolean) {}
}
