import type { PendingMessages } from '../management-api.js';

/** How long to wait for fresh queue statistics. Quorum queues report every 5 s, and later on a busy broker. */
export const STATISTICS_DELAY = 8000;

/** Describes the unacked messages or pending dead letters that deleting a queue would lose, if there are any. */
export function describePendingMessages(
  { unacked, pendingDeadLetters: undelivered }: PendingMessages,
  isQuorum: boolean,
): string | undefined {
  // Quorum queues are skipped: they count a cancelled consumer with unacked messages, so the consumer check finds it.
  if (unacked > 0 && !isQuorum) {
    return `an app that has paused or is draining holds ${unacked} of its messages. Let it exit`;
  }
  if (undelivered === 0) return undefined;
  return (
    `no queue has taken ${undelivered} of its dead letters yet. Bind one that has room to its dead-letter ` +
    'exchange, and wait: the broker tries again every 3 minutes'
  );
}
