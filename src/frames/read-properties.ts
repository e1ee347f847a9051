import { isWarrenHeader } from '../message/headers.js';
import type { EncodedProperties, MessageHeaders, MessageProperties } from '../message/message.js';
import { isSameHeaderValue } from '../message/same-header-value.js';
import { ByteReader } from './byte-reader.js';
import { PropertyFlag as Flag, type PropertyName } from './protocol.js';
import { readTableEntries, readValue } from './read-field-table.js';

/** A header or a property, as it arrived and as it decodes. */
interface Field {
  readonly bytes: Buffer;
  readonly value: unknown;
}

interface Fields {
  readonly headers: Map<string, Field>;
  readonly properties: Map<string, Field>;
}

/**
 * The properties of a delivery, decoded and as the bytes that they arrived in. Decoding loses information: the width
 * of a number, digits above 2^53, and text that is not UTF-8. So copies and replies are written from the bytes.
 */
export class ReceivedProperties implements EncodedProperties {
  readonly decoded: MessageProperties;
  /** One character for each byte. A string costs much less to create and to keep than a Buffer of its own. */
  private readonly bytes: string;
  private fields: Fields | undefined;

  /** `reader` is at the property flags of a header frame. */
  constructor(reader: ByteReader) {
    const start = reader.offset;
    this.decoded = readProperties(reader);
    this.bytes = reader.buffer.toString('latin1', start, reader.offset);
  }

  bytesOfHeader(name: string, value: unknown): Buffer | undefined {
    const field = this.split().headers.get(name);
    // `field.value` was decoded separately from `decoded`, which a handler can change.
    return field && isSameHeaderValue(field.value, value) ? field.bytes : undefined;
  }

  bytesOfProperty(name: string, value: unknown): Buffer | undefined {
    const isLossy = typeof value === 'string' ? value.includes('\uFFFD') : !Number.isSafeInteger(value);
    if (!isLossy) return undefined;
    const { properties } = this.split();
    // The reply to a request without a `correlationId` carries the request's `messageId` in its place.
    const field =
      properties.get(name) ?? (name === 'correlationId' ? properties.get('messageId') : undefined);
    return field?.value === value ? field?.bytes : undefined;
  }

  bigIntHeader(name: string): bigint | undefined {
    const value = this.split().headers.get(name)?.bytes;
    const exact = value && readTableEntries(new ByteReader(value), BigInt)[name];
    return typeof exact === 'bigint' || Number.isInteger(exact) ? BigInt(exact as number) : undefined;
  }

  /** Most deliveries are never copied, so the bytes are split into fields only when one is asked for. */
  private split(): Fields {
    return (this.fields ??= splitFields(new ByteReader(Buffer.from(this.bytes, 'latin1'))));
  }
}

function readProperties(reader: ByteReader): MessageProperties {
  const flags = reader.uint16();
  if (flags === 0) return { headers: {} };
  const properties = {
    contentType: flags & Flag.contentType ? reader.name() : undefined,
    contentEncoding: flags & Flag.contentEncoding ? reader.shortString() : undefined,
    headers: flags & Flag.headers ? readHeaders(reader) : {},
    deliveryMode: flags & Flag.deliveryMode ? reader.uint8() : undefined,
    priority: flags & Flag.priority ? reader.uint8() : undefined,
    correlationId: flags & Flag.correlationId ? reader.shortString() : undefined,
    replyTo: flags & Flag.replyTo ? reader.shortString() : undefined,
    expiration: flags & Flag.expiration ? reader.shortString() : undefined,
    messageId: flags & Flag.messageId ? reader.shortString() : undefined,
    timestamp: flags & Flag.timestamp ? reader.uint64() : undefined,
    type: flags & Flag.type ? reader.shortString() : undefined,
    userId: flags & Flag.userId ? reader.shortString() : undefined,
    appId: flags & Flag.appId ? reader.shortString() : undefined,
    clusterId: flags & Flag.clusterId ? reader.shortString() : undefined,
  };
  return properties;
}

function readHeaders(reader: ByteReader): MessageHeaders {
  return readTableEntries(tableAt(reader));
}

/** Moves `reader` past a table, and returns a reader for the table's entries. */
function tableAt(reader: ByteReader): ByteReader {
  return new ByteReader(reader.buffer, reader.skip(reader.uint32()), reader.offset);
}

function splitFields(reader: ByteReader): Fields {
  const fields: Fields = { headers: new Map(), properties: new Map() };
  const flags = reader.uint16();
  for (const [name, flag] of Object.entries(Flag) as [PropertyName, number][]) {
    if (!(flags & flag)) continue;
    const start = reader.offset;
    if (name === 'headers') splitHeaders(tableAt(reader), fields.headers);
    else if (name === 'deliveryMode' || name === 'priority') reader.skip(1);
    else {
      const value = name === 'timestamp' ? reader.uint64() : reader.shortString();
      fields.properties.set(name, { value, bytes: reader.buffer.subarray(start, reader.offset) });
    }
  }
  return fields;
}

/**
 * A table may repeat a name. Handlers see the last value, and a copy keeps all of them. The exception is the module's
 * own headers: the delay ladder routes by those, so an earlier value could send a copy to another queue.
 */
function splitHeaders(reader: ByteReader, headers: Map<string, Field>): void {
  const entries = new Map<string, { readonly parts: Buffer[]; value: unknown }>();
  while (reader.offset < reader.end) {
    const start = reader.offset;
    const name = reader.shortString();
    const entry = (isWarrenHeader(name) ? undefined : entries.get(name)) ?? { parts: [], value: undefined };
    entry.value = readValue(reader);
    entry.parts.push(reader.buffer.subarray(start, reader.offset));
    entries.set(name, entry);
  }
  for (const [name, { parts, value }] of entries) headers.set(name, { value, bytes: Buffer.concat(parts) });
}
