/** A first-in, first-out queue of waiting promises. Each resolves to true if it may proceed, or false if cancelled. */
export class WaitQueue {
  private waiters: ((admitted: boolean) => void)[] = [];
  private head = 0;

  get length(): number {
    return this.waiters.length - this.head;
  }

  wait(): Promise<boolean> {
    return new Promise((resolve) => this.waiters.push(resolve));
  }

  /** Lets the first waiter proceed. Returns false if there is none. */
  wakeNext(): boolean {
    const waiter = this.waiters[this.head];
    if (!waiter) return false;
    // Advance an index and compact rarely, because `Array.shift` would move the whole of a long array each time.
    if (++this.head * 2 >= this.waiters.length) {
      this.waiters = this.waiters.slice(this.head);
      this.head = 0;
    }
    waiter(true);
    return true;
  }

  wakeAll(admitted: boolean): void {
    const waiters = this.waiters.slice(this.head);
    this.waiters = [];
    this.head = 0;
    for (const waiter of waiters) waiter(admitted);
  }
}
