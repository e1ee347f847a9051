import { WaitingLine } from './waiting-line.js';

/** At most `limit` handlers at once. */
export class Concurrency {
  private taken = 0;
  private readonly line = new WaitingLine();

  constructor(private readonly limit: number) {}

  /** True at once when a slot is free, so that the common case costs no promise. */
  take(): true | Promise<boolean> {
    if (this.taken >= this.limit) return this.line.join();
    this.taken += 1;
    return true;
  }

  release(): void {
    if (!this.line.admitOne()) this.taken -= 1;
  }

  dismiss(): void {
    this.line.releaseAll(false);
  }
}
