/**
 * The error for a message that has arrived too early to be handled. It is retried in the broker, never in place, because
 * what it waits for may be behind it in the queue. A circuit breaker ignores it.
 */
export class NotReadyError extends Error {
  /** After the last attempt, the message is parked with this `reason`. */
  constructor(
    readonly reason: 'saga-not-found' | 'unhandled' | 'exhausted',
    message: string,
  ) {
    super(message);
  }
}
