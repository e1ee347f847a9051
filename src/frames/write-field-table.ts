import type { EncodedProperties, MessageHeaders } from '../message/message.js';
import type { ByteWriter } from './byte-writer.js';

/** amqplib's notation for the types that JavaScript lacks, and for a table that has the key `!`. */
type TypedValue =
  | { readonly '!': 'timestamp'; readonly value: number }
  | { readonly '!': 'decimal'; readonly value: { readonly places: number; readonly digits: number } }
  | { readonly '!': 'table'; readonly value: MessageHeaders };

const MAX_UINT64 = 2n ** 64n - 1n;

/** Writes checked headers. One that is unchanged from `original` is written as the bytes that it arrived with. */
export function writeTable(writer: ByteWriter, table: MessageHeaders, original?: EncodedProperties): void {
  const sizeOffset = writer.reserve(4);
  for (const name of Object.keys(table)) {
    const value = table[name];
    if (value === undefined) continue;
    const bytes = original?.bytesOfHeader(name, value);
    if (bytes) writer.bytes(bytes);
    else {
      writer.shortString(name);
      writeValue(writer, value);
    }
  }
  writer.fillSize(sizeOffset);
}

function writeValue(writer: ByteWriter, value: unknown): void {
  if (typeof value === 'string') {
    startValue(writer, 'S');
    writer.longString(value);
  } else if (typeof value === 'number') {
    writeNumber(writer, value);
  } else if (typeof value === 'bigint') {
    const offset = startValue(writer, 'l', 8);
    writer.buffer.writeBigInt64BE(value, offset);
  } else if (typeof value === 'boolean') {
    startValue(writer, 't');
    writer.uint8(Number(value));
  } else if (value === null) {
    startValue(writer, 'V');
  } else if (Buffer.isBuffer(value)) {
    startValue(writer, 'x');
    writer.uint32(value.length);
    writer.bytes(value);
  } else if (Array.isArray(value)) {
    const sizeOffset = startValue(writer, 'A', 4);
    for (const item of value) writeValue(writer, item);
    writer.fillSize(sizeOffset);
  } else if (typeof value === 'object') {
    writeTyped(writer, (Object.hasOwn(value, '!') ? value : { '!': 'table', value }) as TypedValue);
  } else {
    throw new TypeError(`AMQP has no type for a header that holds ${typeof value}`);
  }
}

/** A whole number gets the smallest signed type that holds it, as with amqplib. */
function writeNumber(writer: ByteWriter, value: number): void {
  if (!Number.isInteger(value) || !fitsBits(value, 64)) {
    const offset = startValue(writer, 'd', 8);
    writer.buffer.writeDoubleBE(value, offset);
  } else if (fitsBits(value, 32)) {
    const size = fitsBits(value, 8) ? 1 : fitsBits(value, 16) ? 2 : 4;
    const offset = startValue(writer, size === 1 ? 'b' : size === 2 ? 's' : 'I', size);
    writer.buffer.writeIntBE(value, offset, size);
  } else {
    writeValue(writer, BigInt(value));
  }
}

function fitsBits(value: number, bits: number): boolean {
  const limit = 2 ** (bits - 1);
  return value >= -limit && value < limit;
}

function writeTyped(writer: ByteWriter, typed: TypedValue): void {
  switch (typed['!']) {
    case 'table':
      startValue(writer, 'F');
      return writeTable(writer, typed.value);
    case 'decimal':
      startValue(writer, 'D');
      writer.uint8(typed.value.places);
      return writer.uint32(typed.value.digits);
    case 'timestamp': {
      const offset = startValue(writer, 'T', 8);
      // The largest timestamp is read as the number 2^64, which is one too many.
      writer.buffer.writeBigUInt64BE(typed.value === 2 ** 64 ? MAX_UINT64 : BigInt(typed.value), offset);
      return;
    }
    default:
      throw new TypeError('a header names a type that is not timestamp, decimal or table');
  }
}

/** Writes the type tag, reserves `size` bytes after it, and returns their offset. */
function startValue(writer: ByteWriter, tag: string, size = 0): number {
  writer.uint8(tag.charCodeAt(0));
  return writer.reserve(size);
}
