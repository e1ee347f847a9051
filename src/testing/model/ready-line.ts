import type { Envelope } from './envelope.js';

/** A message's place in one queue. */
export interface Entry {
  readonly envelope: Envelope;
  /** Counts up in the order of arrival. */
  readonly index: number;
  readonly expiresAt: number;
  /** How often a consumer has given it back. */
  returns: number;
}

/** The messages of a queue that wait for a consumer, in the order in which they will be delivered. */
export abstract class ReadyLine {
  size = 0;
  bytes = 0;
  protected readonly lanes: Lane[];

  constructor(lanes: number) {
    this.lanes = Array.from({ length: lanes }, () => new Lane());
  }

  get head(): Entry | undefined {
    return this.nextLane()?.head;
  }

  add(entry: Entry): void {
    this.size += 1;
    this.bytes += entry.envelope.content.length;
    this.place(entry);
  }

  take(): Entry | undefined {
    const entry = this.nextLane()?.take();
    if (!entry) return undefined;
    this.size -= 1;
    this.bytes -= entry.envelope.content.length;
    return entry;
  }

  takeAll(): Entry[] {
    return Array.from({ length: this.size }, () => this.take()!);
  }

  list(): Entry[] {
    const twin = this.blank();
    for (const lane of this.lanes) for (const entry of lane.entries) twin.add(entry);
    return twin.takeAll();
  }

  protected abstract place(entry: Entry): void;
  protected abstract nextLane(): Lane | undefined;
  /** An empty line that would deliver in the same order. */
  protected abstract blank(): ReadyLine;
}

/** Strictly by priority. A message that is given back gets its old place. */
export class ClassicLine extends ReadyLine {
  constructor(private readonly maxPriority: number) {
    super(maxPriority + 1);
  }

  protected place(entry: Entry): void {
    this.lanes[Math.min(priorityOf(entry), this.maxPriority)]!.insert(entry);
  }

  protected nextLane(): Lane | undefined {
    return this.lanes.findLast(({ head }) => head);
  }

  protected blank(): ReadyLine {
    return new ClassicLine(this.maxPriority);
  }
}

const HIGHEST_NORMAL_PRIORITY = 4;
const HIGH_FOR_EACH_NORMAL = 2;

/** As in RabbitMQ 4.2: what was given back comes first, then two of high priority for each normal one. */
export class QuorumLine extends ReadyLine {
  private readonly returned = this.lanes[0]!;
  private readonly high = this.lanes[1]!;
  private readonly normal = this.lanes[2]!;

  constructor(private highInARow = 0) {
    super(3);
  }

  override take(): Entry | undefined {
    const lane = this.nextLane();
    // Before the count changes, since that decides which lane is next.
    const entry = super.take();
    if (lane === this.high) this.highInARow += 1;
    else if (lane === this.normal && entry) this.highInARow = 0;
    return entry;
  }

  protected place(entry: Entry): void {
    if (entry.returns > 0) this.returned.append(entry);
    else (priorityOf(entry) > HIGHEST_NORMAL_PRIORITY ? this.high : this.normal).append(entry);
  }

  protected nextLane(): Lane {
    const { returned, high, normal } = this;
    if (returned.head) return returned;
    if (!high.head || !normal.head) return high.head ? high : normal;
    return this.highInARow < HIGH_FOR_EACH_NORMAL || high.head.index < normal.head.index ? high : normal;
  }

  protected blank(): ReadyLine {
    return new QuorumLine(this.highInARow);
  }
}

/** First in, first out, at a cost that does not grow with its length. */
class Lane {
  /** The next to leave is last. */
  private front: Entry[] = [];
  private back: Entry[] = [];

  get head(): Entry | undefined {
    return this.front.at(-1) ?? this.back[0];
  }

  get entries(): Entry[] {
    return [...this.front.toReversed(), ...this.back];
  }

  append(entry: Entry): void {
    this.back.push(entry);
  }

  /** By index. What has been out before is older than all that never was, so it belongs near the front. */
  insert(entry: Entry): void {
    const last = this.back.at(-1) ?? this.front[0];
    if (!last || last.index < entry.index) return this.append(entry);
    if (this.back[0] && this.back[0].index < entry.index) this.turn();
    this.front.splice(this.front.findLastIndex(({ index }) => index > entry.index) + 1, 0, entry);
  }

  take(): Entry | undefined {
    if (this.front.length === 0) this.turn();
    return this.front.pop();
  }

  private turn(): void {
    this.front = [...this.back.toReversed(), ...this.front];
    this.back = [];
  }
}

function priorityOf({ envelope }: Entry): number {
  return envelope.properties.priority ?? 0;
}
