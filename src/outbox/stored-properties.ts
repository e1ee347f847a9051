import { isPlainObject } from '../message/header-table.js';
import type { MessageProperties } from '../message/message.js';

// Properties are stored as JSON. A Buffer becomes { "$base64": "..." }, a bigint becomes { "$int64": "..." }, and a key
// that starts with $ gets a second $.

export function storeProperties(properties: MessageProperties): string {
  return JSON.stringify(toJson(properties));
}

/** The row formats that this release reads. */
export const ROW_FORMATS: readonly number[] = [1, 2];

/** Only a row with a bigint has format 2, so that an older relay leaves it alone instead of sending a wrong header. */
export function rowFormatOf(storedProperties: string): number {
  return storedProperties.includes('{"$int64":') ? 2 : 1;
}

export function restoreProperties(json: string): MessageProperties {
  const parsed: unknown = JSON.parse(json);
  return (json.includes('"$') ? fromJson(parsed) : parsed) as MessageProperties;
}

function toJson(value: unknown): unknown {
  if (Buffer.isBuffer(value)) return { $base64: value.toString('base64') };
  if (typeof value === 'bigint') return { $int64: String(value) };
  return mapInside(value, toJson, (key) => (key.startsWith('$') ? `$${key}` : key));
}

function fromJson(value: unknown): unknown {
  if (isPlainObject(value) && typeof value.$base64 === 'string') return Buffer.from(value.$base64, 'base64');
  if (isPlainObject(value) && typeof value.$int64 === 'string') return BigInt(value.$int64);
  return mapInside(value, fromJson, (key) => (key.startsWith('$') ? key.slice(1) : key));
}

function mapInside(
  value: unknown,
  map: (item: unknown) => unknown,
  rename: (key: string) => string,
): unknown {
  if (Array.isArray(value)) return value.map(map);
  if (!isPlainObject(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [rename(key), map(item)]));
}
