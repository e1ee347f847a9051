import type { StoredMessage } from './stored-message.js';

/** A message in one queue, with the state that this queue keeps for it. */
export interface QueueEntry {
  readonly message: StoredMessage;
  /** The message's sequence number in the queue, in order of arrival. */
  readonly index: number;
  readonly expiresAt: number;
  requeues: number;
}

/** A queue's ready messages, in the order in which they will be delivered. */
export abstract class ReadyList {
  size = 0;
  bytes = 0;
  protected readonly fifos: Fifo[];

  constructor(lanes: number) {
    this.fifos = Array.from({ length: lanes }, () => new Fifo());
  }

  get head(): QueueEntry | undefined {
    return this.nextFifo()?.head;
  }

  add(entry: QueueEntry): void {
    this.size += 1;
    this.bytes += entry.message.content.length;
    this.place(entry);
  }

  take(): QueueEntry | undefined {
    const entry = this.nextFifo()?.take();
    if (!entry) return undefined;
    this.size -= 1;
    this.bytes -= entry.message.content.length;
    return entry;
  }

  takeAll(): QueueEntry[] {
    return Array.from({ length: this.size }, () => this.take()!);
  }

  list(): QueueEntry[] {
    const copy = this.emptyCopy();
    for (const fifo of this.fifos) for (const entry of fifo.entries) copy.add(entry);
    return copy.takeAll();
  }

  protected abstract place(entry: QueueEntry): void;
  protected abstract nextFifo(): Fifo | undefined;
  /** Returns an empty list with the same ordering state, so that `list()` can simulate the delivery order. */
  protected abstract emptyCopy(): ReadyList;
}

/** A classic queue's order: strictly by priority, and a requeued message returns to its original position. */
export class ClassicReadyList extends ReadyList {
  constructor(private readonly maxPriority: number) {
    super(maxPriority + 1);
  }

  protected place(entry: QueueEntry): void {
    this.fifos[Math.min(priorityOf(entry), this.maxPriority)]!.insert(entry);
  }

  protected nextFifo(): Fifo | undefined {
    return this.fifos.findLast(({ head }) => head);
  }

  protected emptyCopy(): ReadyList {
    return new ClassicReadyList(this.maxPriority);
  }
}

const HIGHEST_NORMAL_PRIORITY = 4;
const HIGH_FOR_EACH_NORMAL = 2;

/** A quorum queue's order in RabbitMQ 4.2: requeued messages first, then two of high priority for each normal one. */
export class QuorumReadyList extends ReadyList {
  private readonly returned = this.fifos[0]!;
  private readonly high = this.fifos[1]!;
  private readonly normal = this.fifos[2]!;

  constructor(private highInARow = 0) {
    super(3);
  }

  override take(): QueueEntry | undefined {
    const fifo = this.nextFifo();
    // Take the entry before updating `highInARow`, because that counter decides which priority is served next.
    const entry = super.take();
    if (fifo === this.high) this.highInARow += 1;
    else if (fifo === this.normal && entry) this.highInARow = 0;
    return entry;
  }

  protected place(entry: QueueEntry): void {
    if (entry.requeues > 0) this.returned.append(entry);
    else (priorityOf(entry) > HIGHEST_NORMAL_PRIORITY ? this.high : this.normal).append(entry);
  }

  protected nextFifo(): Fifo {
    const { returned, high, normal } = this;
    if (returned.head) return returned;
    if (!high.head || !normal.head) return high.head ? high : normal;
    return this.highInARow < HIGH_FOR_EACH_NORMAL || high.head.index < normal.head.index ? high : normal;
  }

  protected emptyCopy(): ReadyList {
    return new QuorumReadyList(this.highInARow);
  }
}

/** A first-in, first-out list with amortized constant-time operations, built from two arrays. */
class Fifo {
  /** The oldest entries, in reverse order, so that `pop()` takes the next one to deliver. */
  private front: QueueEntry[] = [];
  private back: QueueEntry[] = [];

  get head(): QueueEntry | undefined {
    return this.front.at(-1) ?? this.back[0];
  }

  get entries(): QueueEntry[] {
    return [...this.front.toReversed(), ...this.back];
  }

  append(entry: QueueEntry): void {
    this.back.push(entry);
  }

  /** Inserts in arrival order. A requeued message is older than any undelivered one, so it goes near the front. */
  insert(entry: QueueEntry): void {
    const last = this.back.at(-1) ?? this.front[0];
    if (!last || last.index < entry.index) return this.append(entry);
    if (this.back[0] && this.back[0].index < entry.index) this.moveBackToFront();
    this.front.splice(this.front.findLastIndex(({ index }) => index > entry.index) + 1, 0, entry);
  }

  take(): QueueEntry | undefined {
    if (this.front.length === 0) this.moveBackToFront();
    return this.front.pop();
  }

  private moveBackToFront(): void {
    this.front = [...this.back.toReversed(), ...this.front];
    this.back = [];
  }
}

function priorityOf({ message }: QueueEntry): number {
  return message.properties.priority ?? 0;
}
