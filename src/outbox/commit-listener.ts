import type { Pool } from 'pg';
import { unlessAborted } from '../util/async.js';
import { borrow, DATABASE_TIMEOUT, inTime, type Loan } from './database.js';
import { CHANNEL } from './outbox-table.js';

/** A connection that only listens would never notice that its peer has vanished. */
const CHECK_INTERVAL = 15_000;

interface Callbacks {
  /** Rows may have been committed. */
  readonly onCommit: () => void;
  /** The connection is gone, and `run` would make another. */
  readonly onLost: () => void;
}

/** Keeps one connection of the pool, on which it hears of each commit that wrote to the table. */
export class CommitListener {
  private loan: Loan | undefined;

  constructor(
    private readonly pool: Pool,
    private readonly table: string,
    private readonly callbacks: Callbacks,
  ) {}

  /** Starts to listen, or checks that it still does. Resolves to the pause before the next check. */
  async run(stopped: AbortSignal): Promise<number> {
    try {
      await inTime(DATABASE_TIMEOUT, stopped, (signal) => this.listen(signal));
      return CHECK_INTERVAL;
    } catch (error) {
      this.close();
      throw error;
    }
  }

  close(): void {
    this.loan?.end(false);
    this.loan = undefined;
  }

  private async listen(signal: AbortSignal): Promise<void> {
    const { onCommit, onLost } = this.callbacks;
    const isNew = !this.loan;
    const { client } = (this.loan ??= await borrow(this.pool, signal, onLost));
    if (isNew) client.on('notification', ({ payload }) => payload === this.table && onCommit());
    await unlessAborted(client.query(`LISTEN ${CHANNEL}`), signal);
    // Nobody heard of what was committed until now.
    if (isNew) onCommit();
  }
}
