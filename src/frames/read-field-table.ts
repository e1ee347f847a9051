import type { MessageHeaders } from '../message/message.js';
import type { ByteReader } from './byte-reader.js';
import { MalformedFrameError } from './protocol.js';

/** Converts a 64-bit integer from the wire. Handlers get `Number`, which rounds above 2^53. */
export type ConvertInt64 = (value: bigint) => unknown;

/** A table or an array that has been read in part. */
interface OpenContainer {
  readonly values: MessageHeaders | unknown[];
  /** Its key in the table that holds it. */
  readonly name: string;
  /** Where the container that holds it ends. */
  readonly outerEnd: number;
}

/** Reads the entries of a field table, up to the end of `reader`, into the same values as amqplib gives. */
export function readTableEntries(reader: ByteReader, int64: ConvertInt64 = Number): MessageHeaders {
  const table: MessageHeaders = {};
  while (reader.offset < reader.end) add(table, reader.name(), readValue(reader, int64));
  return table;
}

/** Reads a type tag and its value. It does not recurse, since one frame can nest tables deeper than the call stack. */
export function readValue(reader: ByteReader, int64: ConvertInt64 = Number): unknown {
  const open: OpenContainer[] = [];
  for (let name = ''; ;) {
    const tag = String.fromCharCode(reader.uint8());
    if (tag === 'F' || tag === 'A') {
      const start = reader.skip(reader.uint32());
      open.push({ values: tag === 'F' ? {} : [], name, outerEnd: reader.end });
      reader.end = reader.offset;
      reader.offset = start;
    } else {
      const value = readScalar(reader, tag, int64);
      if (open.length === 0) return value;
      add(open.at(-1)!.values, name, value);
    }
    while (reader.offset === reader.end) {
      const finished = open.pop()!;
      reader.end = finished.outerEnd;
      if (open.length === 0) return valueOf(finished);
      add(open.at(-1)!.values, finished.name, valueOf(finished));
    }
    if (!Array.isArray(open.at(-1)!.values)) name = reader.shortString();
  }
}

/** In amqplib's notation the key `!` names a type, so a table that really has this key is wrapped. */
function valueOf({ values }: OpenContainer): unknown {
  return Object.hasOwn(values, '!') ? { '!': 'table', value: values } : values;
}

function add(container: MessageHeaders | unknown[], name: string, value: unknown): void {
  if (Array.isArray(container)) container.push(value);
  else if (name !== '__proto__') container[name] = value;
  else
    Object.defineProperty(container, name, { value, enumerable: true, writable: true, configurable: true });
}

/** The tags are RabbitMQ's, which differ from those in the AMQP 0-9-1 specification. */
function readScalar(reader: ByteReader, tag: string, int64: ConvertInt64): unknown {
  const { buffer } = reader;
  switch (tag) {
    case 'S':
      return reader.text(reader.uint32());
    case 'x':
      return reader.bytes(reader.uint32());
    case 't':
      return reader.uint8() !== 0;
    case 'V':
      return null;
    case 'b':
      return buffer.readInt8(reader.skip(1));
    case 'B':
      return reader.uint8();
    case 's':
      return buffer.readInt16BE(reader.skip(2));
    case 'u':
      return reader.uint16();
    case 'I':
      return buffer.readInt32BE(reader.skip(4));
    case 'i':
      return reader.uint32();
    case 'l':
    case 'L':
      return int64(buffer.readBigInt64BE(reader.skip(8)));
    case 'f':
      return buffer.readFloatBE(reader.skip(4));
    case 'd':
      return buffer.readDoubleBE(reader.skip(8));
    case 'D':
      return { '!': 'decimal', value: { places: reader.uint8(), digits: reader.uint32() } };
    case 'T':
      return { '!': 'timestamp', value: reader.uint64() };
    default:
      throw new MalformedFrameError(`a header has the unknown type 0x${tag.charCodeAt(0).toString(16)}`);
  }
}
