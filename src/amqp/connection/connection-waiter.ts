import { failedCall, shutdownError } from '../../transport/broker-errors.js';
import { type Deferred, deferred, unlessAborted } from '../../util/async.js';
import { RabbitError } from '../../util/errors.js';
import type { Connection } from './connection.js';

/** Lets callers wait for a connection that is open and has its topology declared. */
export class ConnectionWaiter {
  private ready: Connection | undefined;
  private isClosed = false;
  private readonly waiting = new Set<Deferred<Connection>>();

  /** Resolves to a ready connection. Rejects when the signal fires or the app shuts down. */
  async whenReady(signal?: AbortSignal): Promise<Connection> {
    if (this.isClosed) throw shutdownError();
    if (this.ready?.alive) return this.ready;
    const next = deferred<Connection>();
    this.waiting.add(next);
    try {
      return await (signal ? unlessAborted(next.promise, signal) : next.promise);
    } finally {
      this.waiting.delete(next);
    }
  }

  /** Runs `work` on a ready connection, and again after a reconnect if it failed because the connection was lost. */
  async run<T>(work: (connection: Connection) => Promise<T>, signal?: AbortSignal): Promise<T> {
    for (;;) {
      signal?.throwIfAborted();
      const connection = await this.whenReady(signal);
      try {
        return await work(connection);
      } catch (error) {
        if (connection.alive || isTopologyMismatch(error)) throw error;
      }
    }
  }

  /** Like `run`, but turns a failure into a `RabbitError` that describes the call with `doing`. */
  call<T>(doing: string, work: (connection: Connection) => Promise<T>, signal: AbortSignal): Promise<T> {
    const explain = (failure: unknown): Promise<never> => Promise.reject(failedCall(doing, failure));
    return this.run((connection) => work(connection).catch(explain), signal);
  }

  protected setReady(connection: Connection): void {
    this.ready = connection;
    for (const next of this.waiting) next.resolve(connection);
  }

  protected rejectWaiters(): void {
    this.isClosed = true;
    for (const next of this.waiting) next.reject(shutdownError());
  }
}

export function isTopologyMismatch(error: unknown): boolean {
  return error instanceof RabbitError && error.code === 'TOPOLOGY_MISMATCH';
}
