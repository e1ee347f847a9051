const RING_SIZE = 1024;

/**
 * A map that gives each added item the next sequence number, from 1, and keeps the items in that order.
 *
 * It replaces a Set or Map that every message enters and leaves. In V8, such a collection's outgrown hash table points
 * to its successor, so once one is in the old generation, every later message is promoted there too.
 */
export class SequenceMap<T extends object> {
  size = 0;
  /** The sequence number of the most recently added item. */
  latest = 0;
  private oldest = 1;
  private readonly recent: (T | undefined)[] = [];
  /** Items that were still present when the ring buffer wrapped around to their position. */
  private readonly overflow = new Map<number, T>();

  add(item: T): number {
    const number = ++this.latest;
    const displaced = this.recent[number % RING_SIZE];
    if (displaced) this.overflow.set(number - RING_SIZE, displaced);
    this.recent[number % RING_SIZE] = item;
    this.size += 1;
    return number;
  }

  get(number: number): T | undefined {
    return this.isRecent(number) ? this.recent[number % RING_SIZE] : this.overflow.get(number);
  }

  /** Removes and returns the item with this sequence number, if it is present. */
  delete(number: number): T | undefined {
    const item = this.get(number);
    if (!item) return undefined;
    if (this.isRecent(number)) this.recent[number % RING_SIZE] = undefined;
    else this.overflow.delete(number);
    this.size -= 1;
    return item;
  }

  first(): T | undefined {
    if (this.size === 0) this.oldest = this.latest + 1;
    while (this.oldest <= this.latest && !this.get(this.oldest)) this.oldest += 1;
    return this.get(this.oldest);
  }

  all(): T[] {
    const start = (this.latest + 1) % RING_SIZE;
    const recent = [...this.recent.slice(start), ...this.recent.slice(0, start)];
    return [...this.overflow.values(), ...recent.filter((item) => item !== undefined)];
  }

  private isRecent(number: number): boolean {
    return number > this.latest - RING_SIZE && number <= this.latest;
  }
}
