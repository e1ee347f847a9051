import type { ConsumeSettings } from '../../config/settings.js';
import type { Clock } from '../../util/clock.js';
import type { HandlerRoute } from '../handlers/handler-router.js';
import { Batcher } from './batcher.js';
import { Gates, type Permit } from './gates.js';
import { KeyedMutex } from '../../util/keyed-mutex.js';
import { WaitQueue } from '../../util/wait-queue.js';

/** A batch that the rate limit would hold for longer is not worth delaying a shutdown for. */
const MAX_FLUSH_WAIT = 1000;

/** One queue's controls. They outlive its channel, so a reconnect neither frees a slot nor resets a rate. */
export class FlowControl {
  readonly locks = new KeyedMutex();
  readonly gates: Gates;
  private readonly batchers = new Map<HandlerRoute, Batcher>();
  /** Counts dismissals, so that a wait can tell that it was sent away between two gates. */
  private epoch = 0;
  private suspended: WaitQueue | undefined;

  constructor(
    settings: ConsumeSettings,
    private readonly clock: Clock,
    onBreaker: (open: boolean) => void,
  ) {
    this.gates = new Gates(settings, clock, onBreaker);
  }

  /** Undefined if the message was sent away. `alone` keeps a message out of other messages' batches. */
  acquire(route: HandlerRoute, alone: boolean): Permit | Promise<Permit | undefined> {
    if (!route.batch) return this.enterGates();
    const batcher = this.batchers.get(route) ?? this.addBatcher(route, route.batch);
    return alone ? batcher.alone() : batcher.join();
  }

  get isSuspended(): boolean {
    return this.suspended !== undefined;
  }

  /** Until `resume`, messages are to wait in `resumed`, for a consumer that cannot give up its subscription. */
  suspend(): void {
    this.suspended ??= new WaitQueue();
  }

  /** False if the message was sent away. */
  whenResumed(): true | Promise<boolean> {
    return this.suspended?.wait() ?? true;
  }

  resume(): void {
    this.suspended?.wakeAll(true);
    this.suspended = undefined;
  }

  /** Sends away all that wait, except that a batch being gathered starts, unless it would fail or linger. */
  prepareToStop(): void {
    const { outage, rate } = this.gates;
    if (outage || (rate && rate.dueAt > this.clock.monotonic() + MAX_FLUSH_WAIT)) return this.cancelWaiting();
    this.dismissWaiting();
    for (const batcher of this.batchers.values()) batcher.flush();
  }

  cancelWaiting(): void {
    this.dismissWaiting();
    for (const batcher of this.batchers.values()) batcher.cancelWaiting();
    this.batchers.clear();
  }

  /** Empty ones go, since their handlers may have been removed. */
  private addBatcher(route: HandlerRoute, settings: NonNullable<HandlerRoute['batch']>): Batcher {
    for (const [other, { isEmpty }] of this.batchers) if (isEmpty) this.batchers.delete(other);
    const batcher = new Batcher(settings, this.clock, () => this.enterGates());
    this.batchers.set(route, batcher);
    return batcher;
  }

  private dismissWaiting(): void {
    this.epoch += 1;
    this.suspended?.wakeAll(false);
    this.locks.cancelWaiting();
    this.gates.dismiss();
  }

  private enterGates(): ReturnType<Gates['enter']> {
    const epoch = this.epoch;
    return this.gates.enter(() => epoch === this.epoch);
  }
}
