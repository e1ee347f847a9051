import type { Clock } from '../../util/clock.js';
import type { Job } from '../delivery/job.js';
import { messageIdentity, setBounded } from '../delivery/message-identity.js';

/** This many requeues in a row count as a requeue loop. By then the pause between them has reached its maximum. */
const REQUEUE_LOOP_FROM = 8;

/**
 * Remembers the attempt count and delay of a retry in place when its message returns to the broker. Otherwise a message
 * whose delays exceed the broker's consumer timeout would restart at attempt 1 each time and never be parked.
 */
export class InPlaceRetries {
  /** The number of messages that are being retried in place now. */
  activeCount = 0;
  /** The messages that their handler keeps requeueing. Requeues use no attempts, so no limit ends such a loop. */
  readonly requeueLoops = new Set<Job>();
  private readonly interrupted = new Map<string, Pick<Job, 'attempts' | 'dueAt'>>();

  constructor(private readonly clock: Clock) {}

  /**
   * Restores the attempt count from an earlier delivery of an ordered message, and returns its remaining retry delay.
   */
  restore(job: Job): number {
    const { incoming, orderKey } = job;
    if (this.interrupted.size === 0) return 0;
    if (!incoming.delivery.redelivered && incoming.queue.type !== 'stream') return 0;
    const identity = messageIdentity(incoming, orderKey);
    const progress = this.interrupted.get(identity);
    if (!progress) return 0;
    this.interrupted.delete(identity);
    const delay = progress.dueAt! - this.clock.monotonic();
    job.attempts = progress.attempts;
    this.schedule(job, delay);
    return delay;
  }

  schedule(job: Job, delay: number, isRequeue = false): void {
    job.requeues = isRequeue ? (job.requeues ?? 0) + 1 : 0;
    if (job.requeues >= REQUEUE_LOOP_FROM) this.requeueLoops.add(job);
    else this.requeueLoops.delete(job);
    if (job.dueAt === undefined) this.activeCount += 1;
    job.dueAt = this.clock.monotonic() + delay;
  }

  finish(job: Job): void {
    this.activeCount -= 1;
    this.requeueLoops.delete(job);
    job.dueAt = undefined;
  }

  /** Remembers an unfinished retry in place, because the broker will redeliver its message. */
  save(job: Job): void {
    const { incoming, orderKey, attempts, dueAt } = job;
    if (orderKey !== undefined)
      setBounded(this.interrupted, messageIdentity(incoming, orderKey), { attempts, dueAt });
    this.finish(job);
  }
}
