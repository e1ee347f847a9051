const EXPLANATIONS = new Map([
  ['exhausted', 'The handler failed on every attempt. Fix the cause, and then replay.'],
  ['permanent', 'The handler said that a retry cannot help. Repair the message or the code, or discard it.'],
  ['invalid', 'The payload was refused before the handler ran. Edit the message, or fix its publisher.'],
  ['unhandled', 'No handler takes this routing key. Deploy one, and then replay.'],
  ['saga-not-found', 'No saga had started for this key. Replay once it has, or discard.'],
  ['rejected', 'A consumer rejected the message, and RabbitMQ dead-lettered it.'],
  ['expired', 'The message waited longer than its time to live.'],
  ['maxlen', 'The queue was full, so RabbitMQ dead-lettered the message.'],
  ['delivery_limit', 'The message was redelivered too often, as when it crashes the app.'],
  ['unknown', 'The message does not say why it failed. Another client may have put it here.'],
]);

/** What a parking reason means, and what to do about it. */
export function explainReason(reason: string): string | undefined {
  return EXPLANATIONS.get(reason);
}
