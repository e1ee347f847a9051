import { deferred } from '../util/async.js';

/** From one start of a consumer to its next stop. */
export class ConsumerRun {
  /** Fires when it is asked to stop. */
  readonly stop = new AbortController();
  /** Fires when its handlers are waited for no longer. */
  readonly abandon = new AbortController();
  readonly subscribed = deferred();
  /** No further message will start. */
  readonly noNewMessages = deferred();
  finished: Promise<void> = Promise.resolve();

  /** `justDeclared` holds at start-up. At any later time, the queue may have expired or been deleted. */
  constructor(public justDeclared: boolean) {}
}
