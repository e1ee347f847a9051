import { WaitingLine } from './waiting-line.js';

/** One holder at a time for each key, in the order of asking. A key that nobody holds takes no memory. */
export class Order {
  private readonly lines = new Map<unknown, WaitingLine>();

  /** How many wait behind the holders. */
  get waiting(): number {
    let count = 0;
    for (const line of this.lines.values()) count += line.length;
    return count;
  }

  isHeld(key: unknown): boolean {
    return this.lines.has(key);
  }

  take(key: unknown): true | Promise<boolean> {
    const line = this.lines.get(key);
    if (line) return line.join();
    this.lines.set(key, new WaitingLine());
    return true;
  }

  release(key: unknown): void {
    if (!this.lines.get(key)?.admitOne()) this.lines.delete(key);
  }

  /** Sends the waiting away, or each reconnect would add to the line behind a slow holder. Holders keep their keys. */
  dismiss(): void {
    for (const line of this.lines.values()) line.releaseAll(false);
  }
}
