import type { Pool } from 'pg';
import { unlessAborted } from '../util/async.js';
import { acquireClient, DATABASE_TIMEOUT, type PooledClient, withDatabaseTimeout } from './pool.js';

/** LISTEN is repeated at this interval, because an idle connection would never notice that the server has gone. */
const CHECK_INTERVAL = 15_000;

interface ListenOptions {
  readonly channel: string;
  /** By payload: a function to call for each such NOTIFY, and whenever listening starts on a new connection. */
  readonly callbacks: ReadonlyMap<string, () => void>;
  /** Called when the listening connection fails. The next `run` opens a new one. */
  readonly onLost: () => void;
}

/** Holds one pool connection to LISTEN on a PostgreSQL channel for notifications with given payloads. */
export class NotificationListener {
  private connection: PooledClient | undefined;

  constructor(
    private readonly pool: Pool,
    private readonly options: ListenOptions,
  ) {}

  /** Starts listening, or checks that the connection still works. Resolves to the ms until the next check. */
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
    const { channel, callbacks, onLost } = this.options;
    const isNew = !this.connection;
    const { client } = (this.connection ??= await acquireClient(this.pool, signal, onLost));
    if (isNew) client.on('notification', ({ payload = '' }) => callbacks.get(payload)?.());
    await unlessAborted(client.query(`LISTEN ${channel}`), signal);
    // Notifications that were sent before LISTEN took effect are lost, so behave as if one had arrived.
    if (isNew) for (const callback of callbacks.values()) callback();
  }
}
