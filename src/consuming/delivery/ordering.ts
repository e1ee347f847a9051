import type { Codecs } from '../../message/codecs.js';
import { decodeBudget, type ReleaseMemory } from '../../message/decode-memory-budget.js';
import { ignore } from '../../util/async.js';
import { errorMessage } from '../../util/errors.js';
import type { KeyedMutex } from '../../util/keyed-mutex.js';
import { RabbitContext } from '../handlers/rabbit-context.js';
import { BadMessage } from './bad-message.js';
import type { Job } from './job.js';
import { decode, decodedSize } from './middleware-pipeline.js';

export const WHOLE_STREAM = Symbol('stream');
const DECODING = Symbol('decoding');

/** The context that `orderBy` gets cannot settle the message, and its signal never aborts. */
class OrderByContextOwner {
  readonly setResult = ignore;
  readonly beginLockWait = (): (() => void) => ignore;

  get signal(): AbortSignal {
    return new AbortController().signal;
  }
}

/** Implements `orderBy`: messages with the same order key run one at a time, in the order of delivery. */
export class Ordering {
  constructor(
    private readonly locks: KeyedMutex,
    private readonly codecs: Codecs,
  ) {}

  /**
   * Reserves memory to decode the payload for `orderBy`. Gives undefined if the consumer stops first.
   * While one message waits for memory, all later messages wait too, or they would overtake it.
   */
  reserveMemory({ incoming, route }: Job): ReleaseMemory | Promise<ReleaseMemory | undefined> {
    const size = decodedSize(incoming, this.codecs);
    if (size === 0 && !this.locks.isLocked(DECODING)) return ignore;

    return Promise.resolve(this.locks.acquire(DECODING)).then(async (isNext) => {
      if (!isNext) return undefined;
      const isRpc = route.handler.responder !== undefined;
      const release = size === 0 ? ignore : await decodeBudget.acquire(size, isRpc, incoming.stopSignal);
      const done = (): void => {
        release?.();
        this.locks.release(DECODING);
      };
      if (release) return done;
      done();
      return undefined;
    });
  }

  /** Sets the job's order key and releases the memory. Returns the error if decoding or `orderBy` throws. */
  assignKey(job: Job, releaseMemory: ReleaseMemory): { readonly error: unknown } | undefined {
    try {
      job.orderKey = this.keyOf(job);
      return undefined;
    } catch (error) {
      return { error };
    } finally {
      releaseMemory();
    }
  }

  lock({ orderKey }: Job): true | Promise<boolean> {
    return this.locks.acquire(orderKey);
  }

  unlock({ orderKey }: Job): void {
    this.locks.release(orderKey);
  }

  private keyOf(job: Job): string | undefined {
    const { incoming } = job;
    const { handler } = job.route;
    const payload = decode(incoming, this.codecs);
    // A large payload is decoded again instead, since it has no memory reserved while it waits for its turn.
    if (decodedSize(incoming, this.codecs) === 0) job.decoded = { payload };
    try {
      const ctx = new RabbitContext(incoming, incoming.attempts + 1, new OrderByContextOwner());
      const key = handler.options.orderBy!(payload, ctx);
      // Order keys are compared as strings, so that 7 and '7' are the same key.
      return key === undefined ? undefined : String(key);
    } catch (cause) {
      // For RPC, rethrow as it is: a BadMessage's text is sent to the caller, and this one may hold internals.
      if (handler.responder) throw cause;
      const text = `The orderBy of ${handler.name} threw: ${errorMessage(cause)}`;
      throw new BadMessage('invalid', text, undefined, { cause });
    }
  }
}
