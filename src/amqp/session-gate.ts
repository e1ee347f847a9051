import { RabbitError } from '../message/errors.js';
import { type Deferred, deferred, unlessAborted } from '../message/waiting.js';
import type { Session } from './session.js';

/** Where callers wait for a session that is ready for use. */
export class SessionGate {
  private ready: Session | undefined;
  private isShut = false;
  private readonly waiting = new Set<Deferred<Session>>();

  /** Rejects when the signal fires, or the link is closed for good. */
  async whenReady(signal?: AbortSignal): Promise<Session> {
    if (this.isShut) throw shutDown();
    if (this.ready?.alive) return this.ready;
    const next = deferred<Session>();
    this.waiting.add(next);
    try {
      return await (signal ? unlessAborted(next.promise, signal) : next.promise);
    } finally {
      this.waiting.delete(next);
    }
  }

  /** Runs `work` on a ready session, and again on the next one if that session ends through no fault of it. */
  async run<T>(work: (session: Session) => Promise<T>, signal?: AbortSignal): Promise<T> {
    for (;;) {
      signal?.throwIfAborted();
      const session = await this.whenReady(signal);
      try {
        return await work(session);
      } catch (error) {
        if (session.alive || isMismatch(error)) throw error;
      }
    }
  }

  protected admit(session: Session): void {
    this.ready = session;
    for (const next of this.waiting) next.resolve(session);
  }

  protected shut(): void {
    this.isShut = true;
    for (const next of this.waiting) next.reject(shutDown());
  }
}

export function shutDown(): RabbitError {
  return new RabbitError(
    'CONNECTION_FAILED',
    'The connection to RabbitMQ is closed, because the app has shut down.',
  );
}

export function isMismatch(error: unknown): boolean {
  return error instanceof RabbitError && error.code === 'TOPOLOGY_MISMATCH';
}
