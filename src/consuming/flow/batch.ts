import type { Clock } from '../../message/clock.js';
import { type Deferred, deferred, ignore } from '../../message/waiting.js';
import type { Attempt } from '../attempt.js';
import type { Call } from '../chain.js';
import type { Result } from '../decide.js';
import { forEachValue, isSequence } from '../sequences.js';
import { type Evidence, evidenceOf } from './breaker.js';
import type { Pass, Turn } from './gates.js';

/**
 * Gathers one handler's messages until there are `size`, or the first has waited `wait`. A batch that is due goes on
 * filling until it starts. Otherwise each small batch would make room for another as small, whatever the backlog.
 */
export class Batcher {
  private gathered: Deferred<Pass | undefined>[] = [];
  private isDue = false;
  private cancelTimer: () => void = ignore;

  /** `enterGates` is called once for each batch, which is one start and takes one slot. */
  constructor(
    private readonly settings: { readonly size: number; readonly wait: number },
    private readonly clock: Clock,
    private readonly enterGates: () => Turn | Promise<Turn | undefined>,
  ) {}

  get isEmpty(): boolean {
    return this.gathered.length === 0;
  }

  join(): Promise<Pass | undefined> {
    const member = deferred<Pass | undefined>();
    const count = this.gathered.push(member);
    if (count >= this.settings.size) {
      this.flush();
      this.startAfresh();
    } else if (count === 1) {
      this.cancelTimer = this.clock.after(this.settings.wait, () => this.flush());
    }
    return member.promise;
  }

  /** A batch of one, to find out which message of a failed batch was to blame. */
  async alone(): Promise<Pass | undefined> {
    const turn = await this.enterGates();
    return turn && new Seat(new Batch(turn, 1), 0);
  }

  flush(): void {
    if (this.isDue || this.isEmpty) return;
    this.isDue = true;
    this.cancelTimer();
    void this.admit(this.gathered);
  }

  /** A batch that is due is the gates' to send away. */
  dismiss(): void {
    if (!this.isDue) for (const member of this.gathered) member.resolve(undefined);
    this.startAfresh();
  }

  private startAfresh(): void {
    this.cancelTimer();
    this.gathered = [];
    this.isDue = false;
  }

  private async admit(members: readonly Deferred<Pass | undefined>[]): Promise<void> {
    const turn = await this.enterGates();
    if (members === this.gathered) this.startAfresh();
    const batch = turn && new Batch(turn, members.length);
    members.forEach((member, index) => member.resolve(batch && new Seat(batch, index)));
  }
}

interface Item {
  readonly index: number;
  readonly payload: unknown;
  readonly attempt: Attempt;
}

/** Calls the handler once every message has either come through its own chain, or fallen out of it. */
class Batch {
  readonly items: Item[] = [];
  readonly done = deferred();
  private readonly evidence = new Set<Evidence>();
  private absent: number;
  private unconcluded: number;
  private unended: number;

  constructor(
    private readonly turn: Turn,
    size: number,
  ) {
    this.absent = this.unconcluded = this.unended = size;
  }

  arrive(item?: Item): void {
    if (item) this.items.push(item);
    if (--this.absent === 0 && this.items.length > 0) this.call().then(this.done.resolve, this.done.reject);
  }

  conclude(evidence: Evidence): void {
    this.evidence.add(evidence);
    if (--this.unconcluded > 0) return;
    this.turn.record(this.evidence.has('works') ? 'works' : this.evidence.has('fails') ? 'fails' : 'none');
  }

  end(): void {
    if (--this.unended === 0) this.turn.ended();
  }

  private async call(): Promise<void> {
    const items = this.items.toSorted((a, b) => a.index - b.index);
    const { attempt: first } = items[0]!;
    const payloads = items.map(({ payload }) => payload);
    const result = await first.route.handler.run(
      payloads,
      items.map(({ attempt }) => attempt.ctx),
    );
    if (isSequence(result)) await forEachValue(result, ignore, first.signal);
  }
}

/** One message's place in a batch. */
class Seat implements Pass {
  private state: 'expected' | 'present' | 'absent' = 'expected';

  constructor(
    private readonly batch: Batch,
    private readonly index: number,
  ) {}

  get sharesBlame(): boolean {
    return this.state === 'present' && this.batch.items.length > 1;
  }

  readonly call: Call = (payload, attempt): Promise<void> => {
    if (this.state !== 'expected') throw new Error('The batch of this message has already left');
    this.state = 'present';
    this.batch.arrive({ index: this.index, payload, attempt });
    return this.batch.done.promise;
  };

  concluded(result: Result): void {
    this.leaveIfExpected();
    this.batch.conclude(evidenceOf(result));
  }

  ended(): void {
    this.leaveIfExpected();
    this.batch.end();
  }

  forgo(): void {
    this.concluded({ kind: 'abandoned' });
    this.ended();
  }

  private leaveIfExpected(): void {
    if (this.state !== 'expected') return;
    this.state = 'absent';
    this.batch.arrive();
  }
}
