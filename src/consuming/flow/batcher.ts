import type { Clock } from '../../util/clock.js';
import { type Deferred, deferred, ignore } from '../../util/async.js';
import { BatchCall, BatchPermit } from './batch-call.js';
import type { Permit, CallPermit } from './permit.js';

/**
 * Collects a handler's messages until there are `size` or the first has waited `wait`. A batch keeps filling until it
 * starts. Otherwise each small batch would free prefetch for only another small one, however long the queue is.
 */
export class Batcher {
  private members: Deferred<Permit | undefined>[] = [];
  private isDue = false;
  private cancelTimer: () => void = ignore;

  /**
   * `acquirePermit` is called once per batch: a batch takes one concurrency slot and counts once for the rate limit.
   */
  constructor(
    private readonly settings: { readonly size: number; readonly wait: number },
    private readonly clock: Clock,
    private readonly acquirePermit: () => CallPermit | Promise<CallPermit | undefined>,
  ) {}

  get isEmpty(): boolean {
    return this.members.length === 0;
  }

  join(): Promise<Permit | undefined> {
    const member = deferred<Permit | undefined>();
    const count = this.members.push(member);
    if (count >= this.settings.size) {
      this.flush();
      this.startNewBatch();
    } else if (count === 1) {
      this.cancelTimer = this.clock.after(this.settings.wait, () => this.flush());
    }
    return member.promise;
  }

  /** Creates a batch of one message, to find out which message made a larger batch fail. */
  async alone(): Promise<Permit | undefined> {
    const permit = await this.acquirePermit();
    return permit && new BatchPermit(new BatchCall(permit, 1, 0, this.clock), 0);
  }

  flush(): void {
    if (this.isDue || this.isEmpty) return;
    this.isDue = true;
    this.cancelTimer();
    void this.admit(this.members);
  }

  /** Cancels a batch that is still filling. A batch that already waits for its permit is cancelled by flow control. */
  cancelWaiting(): void {
    if (!this.isDue) for (const member of this.members) member.resolve(undefined);
    this.startNewBatch();
  }

  private startNewBatch(): void {
    this.cancelTimer();
    this.members = [];
    this.isDue = false;
  }

  private async admit(members: readonly Deferred<Permit | undefined>[]): Promise<void> {
    const permit = await this.acquirePermit();
    if (members === this.members) this.startNewBatch();
    const batch = permit && new BatchCall(permit, members.length, this.settings.wait, this.clock);
    members.forEach((member, index) => member.resolve(batch && new BatchPermit(batch, index)));
  }
}
