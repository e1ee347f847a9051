import type { Pool } from 'pg';
import { unlessAborted } from '../util/async.js';
import { acquireClient, DATABASE_TIMEOUT, withDatabaseTimeout, type PooledClient } from './pool.js';

/** A connection that only listens would never notice that its peer has vanished. */
const CHECK_INTERVAL = 15_000;

interface ListenOptions {
  readonly channel: string;
  readonly payload: string;
  /** Rows may have been committed. */
  readonly onNotification: () => void;
  /** The connection is gone, and `run` would make another. */
  readonly onLost: () => void;
}

/** Keeps one connection of the pool, on which it hears of each commit that wrote to the table. */
export class NotificationListener {
  private connection: PooledClient | undefined;

  constructor(
    private readonly pool: Pool,
    private readonly options: ListenOptions,
  ) {}

  /** Starts to listen, or checks that it still does. Resolves to the pause before the next check. */
  async run(stopped: AbortSignal): Promise<number> {
    try {
      await withDatabaseTimeout(DATABASE_TIMEOUT, stopped, (signal) => this.listen(signal));
      return CHECK_INTERVAL;
    } catch (error) {
      this.close();
      throw error;
    }
  }

  close(): void {
    this.connection?.release(false);
    this.connection = undefined;
  }

  private async listen(signal: AbortSignal): Promise<void> {
    const { channel, payload, onNotification, onLost } = this.options;
    const isNew = !this.connection;
    const { client } = (this.connection ??= await acquireClient(this.pool, signal, onLost));
    if (isNew) client.on('notification', (message) => message.payload === payload && onNotification());
    await unlessAborted(client.query(`LISTEN ${channel}`), signal);
    // Nobody heard of what was committed until now.
    if (isNew) onNotification();
  }
}
