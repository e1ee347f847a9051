/** First come, first served. Each waiter learns whether it was let in or sent away. */
export class WaitQueue {
  private waiters: ((admitted: boolean) => void)[] = [];
  private head = 0;

  get length(): number {
    return this.waiters.length - this.head;
  }

  wait(): Promise<boolean> {
    return new Promise((resolve) => this.waiters.push(resolve));
  }

  /** False if nobody was waiting. */
  wakeNext(): boolean {
    const waiter = this.waiters[this.head];
    if (!waiter) return false;
    // `shift` would move the whole of a long line each time.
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
