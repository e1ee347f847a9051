import type { PendingMessages } from '../management-api.js';

/** How long to wait for fresh queue statistics. Quorum queues report every 5 s, and later on a busy broker. */
export const STATISTICS_DELAY = 8000;

/** Describes the unacked messages or pending dead letters that deleting a queue would lose, if there are any. */
export function describePendingMessages(
  { unacked, pendingDeadLetters }: PendingMessages,
  isQuorum: boolean,
): string | undefined {
  // Quorum queues are skipped: they count a cancelled consumer with unacked messages, so the consumer check finds it.
  if (unacked > 0 && !isQuorum) {
    return `a paused or stopping app has not acked ${unacked} of its messages. Wait for that app to exit`;
  }
  if (pendingDeadLetters === 0) return undefined;
  return (
    `no queue has accepted ${pendingDeadLetters} of its dead letters yet. Bind a queue with free space to its dead-letter ` +
    'exchange, and wait: the broker retries every 3 minutes'
  );
}
