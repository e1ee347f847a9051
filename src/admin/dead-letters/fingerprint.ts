import { createHash, type Hash } from 'node:crypto';
import { withoutDeliveryHistory } from '../../message/headers.js';
import type { DeadLetter } from './dead-letter.js';

/** Any publisher can nest header tables more deeply than the stack allows. */
const MAX_DEPTH = 16;

const originals = new WeakMap<DeadLetter, DeadLetter>();

/** Gives a changed copy the fingerprint of its original, so that it still selects that message. */
export function shareFingerprint(original: DeadLetter, copy: DeadLetter): DeadLetter {
  originals.set(copy, original);
  return copy;
}

/** Hashes the parts of a parked message that stay the same when a reader requeues or copies it. */
export function fingerprintOf(given: DeadLetter): string {
  const letter = originals.get(given) ?? given;
  const { messageId, queue, exchange, routingKey, reason, failedAt, properties, content } = letter;
  const { correlationId, replyTo, type, contentType, appId } = properties;
  // RabbitMQ's message interceptors can overwrite these two on every publish.
  const { timestamp_in_ms: _, 'x-routed-by': __, ...headers } = withoutDeliveryHistory(properties.headers);
  const hash = createHash('sha256');
  hash.update(JSON.stringify([messageId, queue, exchange, routingKey, reason, failedAt]));
  hash.update(JSON.stringify([correlationId, replyTo, type, contentType, appId]));
  addValue(hash, headers, 0);
  return hash.update(content).digest('hex').slice(0, 16);
}

/** The broker may reorder a table, so its entries are sorted. */
function addValue(hash: Hash, value: unknown, depth: number): void {
  if (Buffer.isBuffer(value)) {
    hash.update(`${value.length}:`).update(value);
  } else if (typeof value !== 'object' || value === null) {
    hash.update(JSON.stringify(String(value)));
  } else if (depth < MAX_DEPTH) {
    for (const [name, inner] of Object.entries(value).toSorted(([a], [b]) => (a < b ? -1 : 1))) {
      hash.update(`{${JSON.stringify(name)}`);
      addValue(hash, inner, depth + 1);
      hash.update('}');
    }
  }
}
