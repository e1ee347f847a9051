import { createHash } from 'node:crypto';
import { isShortString } from './header-table.js';
import type { MessageHeaders } from './message.js';

/** The headers that carry a partition key and its hash. They and the hash are a stored format: see `docs/partitions.md`. */
export const PartitionHeader = {
  key: 'x-warren-partition-key',
  low: 'x-warren-partition-low',
  high: 'x-warren-partition-high',
} as const;

/** A key hashes to two octal digits, because a headers exchange compares a message with each of its bindings. */
export const PARTITION_RADIX = 8;
export const MAX_PARTITIONS = PARTITION_RADIX ** 2;

/** Numbers are compared as strings, so 7 and '7' are the same key. */
export type PartitionKey = string | number | bigint;

/** The headers for a partition key. Throws a `TypeError` if it is not a valid key. */
export function partitionHeaders(partitionKey: unknown): Record<string, string> {
  const isNumber = typeof partitionKey === 'bigint' || Number.isFinite(partitionKey);
  const key = isNumber ? String(partitionKey) : partitionKey;
  if (!isShortString(key) || key === '')
    throw new TypeError('partitionKey must be a number, or a string of 1 to 255 bytes');
  const hash = createHash('sha256').update(key).digest()[0]! % MAX_PARTITIONS;
  return {
    [PartitionHeader.key]: key,
    [PartitionHeader.low]: String(hash % PARTITION_RADIX),
    [PartitionHeader.high]: String(Math.floor(hash / PARTITION_RADIX)),
  };
}

/** A message's partition key. Clients in other languages may have written it as a number or as bytes. */
export function readPartitionKey(headers: MessageHeaders): string | undefined {
  const key = headers[PartitionHeader.key];
  if (typeof key === 'string') return key;
  return typeof key === 'number' || typeof key === 'bigint' || Buffer.isBuffer(key)
    ? key.toString()
    : undefined;
}

/** The partition that the broker routes a message with these headers to. Without valid headers, it is the first. */
export function partitionOf(headers: MessageHeaders, partitions: number): number {
  const digit = (name: string): number => {
    const value = headers[name];
    return typeof value === 'string' && /^[0-7]$/.test(value) ? Number(value) : NaN;
  };
  const high = partitions > PARTITION_RADIX ? digit(PartitionHeader.high) : 0;
  return (high * PARTITION_RADIX + digit(PartitionHeader.low)) % partitions || 0;
}

/** The partition headers of a message, for a copy that has to return to the same partition. */
export function partitionHeadersOf(headers: MessageHeaders): MessageHeaders {
  const kept: MessageHeaders = {};
  for (const name of Object.values(PartitionHeader)) {
    const value = name === PartitionHeader.key ? readPartitionKey(headers) : headers[name];
    if (isShortString(value)) kept[name] = value;
  }
  return kept;
}
