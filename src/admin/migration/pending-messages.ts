import type { PendingMessages } from '../management-api.js';

/** A quorum queue reports its statistics every 5 s. The rest allows for a busy broker. */
export const STATISTICS_DELAY = 8000;

/** Why deleting a queue would lose messages that are not ready. Undefined if it would not. */
export function describePendingMessages(
  { unacked, pendingDeadLetters: undelivered }: PendingMessages,
  isQuorum: boolean,
): string | undefined {
  // A quorum queue goes on counting a cancelled consumer that holds messages, and sooner than it reports.
  if (unacked > 0 && !isQuorum) {
    return `an app that has paused or is draining holds ${unacked} of its messages. Let it exit`;
  }
  if (undelivered === 0) return undefined;
  return (
    `no queue has taken ${undelivered} of its dead letters yet. Bind one that has room to its dead-letter ` +
    'exchange, and wait: the broker tries again every 3 minutes'
  );
}
