import { createHash } from 'node:crypto';
import { readCountHeader } from '../../message/headers.js';
import { quote } from '../../message/message.js';
import type { IncomingMessage } from './incoming-message.js';

const MAX_REMEMBERED = 10_000;

/** Names a message for a log line or a status text. */
export function describeMessage({ delivery }: IncomingMessage): string {
  const { messageId } = delivery.properties;
  return messageId === undefined ? 'a message without an id' : `message ${quote(messageId)}`;
}

/** A string that is the same for every delivery of a message, and for its republished copies. */
export function messageIdentity({ delivery, queue }: IncomingMessage, orderKey: unknown): string {
  const { messageId, headers } = delivery.properties;
  const offset = queue.type === 'stream' ? readCountHeader(headers, 'x-stream-offset') : undefined;
  const id = offset ?? messageId ?? createHash('sha256').update(delivery.content).digest('base64');
  return `${id} ${String(orderKey)}`;
}

/**
 * Sets an entry, and evicts the oldest from a full map: entries of messages that moved to another instance would leak.
 */
export function setBounded<T>(map: Map<string, T>, identity: string, value: T): void {
  map.delete(identity);
  map.set(identity, value);
  if (map.size > MAX_REMEMBERED) map.delete(map.keys().next().value!);
}
