const RING_SIZE = 1024;

/**
 * Numbers what passes through it, from 1, and keeps that order.
 *
 * It stands in for a Set or a Map wherever each message comes and goes. In V8, such a collection's outgrown table
 * points to the next, so once one has reached the old generation, every later message is copied there too.
 */
export class SequenceMap<T extends object> {
  size = 0;
  /** The number that was given out last. */
  latest = 0;
  private oldest = 1;
  private readonly recent: (T | undefined)[] = [];
  /** Those that were still here when the ring came round. */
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

  /** Takes the item out, if it is here. */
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
