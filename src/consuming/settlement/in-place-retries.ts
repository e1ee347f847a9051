import type { Clock } from '../../util/clock.js';
import type { Job } from '../delivery/job.js';
import { messageIdentity, setBounded } from '../delivery/message-identity.js';

/** By then the pause between requeues has been at its longest for a while. */
const REQUEUE_LOOP_FROM = 8;

/**
 * Keeps the count and the delay of retries in place while their message is back with the broker. Otherwise one whose
 * delays outlast the broker's consumer timeout would start afresh each time, and never be parked.
 */
export class InPlaceRetries {
  /** The messages that are here, and have had to be repeated. */
  activeCount = 0;
  /** Those that their handler keeps requeueing. No count of attempts ends that. */
  readonly requeueLoops = new Set<Job>();
  private readonly interrupted = new Map<string, Pick<Job, 'attempts' | 'dueAt'>>();

  constructor(private readonly clock: Clock) {}

  /** Takes up where an earlier delivery of the message left off. Returns what is left of its delay. */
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

  /** For every job that leaves. One that has not finished is expected back. */
  save(job: Job): void {
    const { incoming, orderKey, attempts, dueAt } = job;
    if (orderKey !== undefined)
      setBounded(this.interrupted, messageIdentity(incoming, orderKey), { attempts, dueAt });
    this.finish(job);
  }
}
