import type { Message, MessageProperties } from '../message/message.js';
import type { ByteWriter } from './byte-writer.js';
import { PropertyFlag as Flag, type PropertyName } from './protocol.js';
import { writeTable } from './write-field-table.js';

/** Writes the property flags of a header frame, and the properties that are set. */
export function writeProperties(writer: ByteWriter, message: Message): void {
  const properties: MessageProperties & { clusterId?: string } = message.properties;
  const flagsOffset = writer.reserve(2);
  let flags: number = Flag.headers;
  flags |= writeProperty(writer, message, 'contentType', properties.contentType);
  flags |= writeProperty(writer, message, 'contentEncoding', properties.contentEncoding);
  writeTable(writer, properties.headers, message.encodedProperties);
  flags |= writeByte(writer, Flag.deliveryMode, properties.deliveryMode);
  flags |= writeByte(writer, Flag.priority, properties.priority);
  flags |= writeProperty(writer, message, 'correlationId', properties.correlationId);
  flags |= writeProperty(writer, message, 'replyTo', properties.replyTo);
  flags |= writeProperty(writer, message, 'expiration', properties.expiration);
  flags |= writeProperty(writer, message, 'messageId', properties.messageId);
  flags |= writeProperty(writer, message, 'timestamp', properties.timestamp);
  flags |= writeProperty(writer, message, 'type', properties.type);
  flags |= writeProperty(writer, message, 'userId', properties.userId);
  flags |= writeProperty(writer, message, 'appId', properties.appId);
  flags |= writeProperty(writer, message, 'clusterId', properties.clusterId);
  writer.buffer.writeUInt16BE(flags, flagsOffset);
}

/** Returns the property's flag, or 0 if it is not set. */
function writeProperty(
  writer: ByteWriter,
  { encodedProperties }: Message,
  name: PropertyName,
  value: string | number | undefined,
): number {
  if (value === undefined) return 0;
  const original = encodedProperties?.bytesOfProperty(name, value);
  if (original) writer.bytes(original);
  else if (typeof value === 'number') writer.uint64(value);
  else writer.shortString(value);
  return Flag[name];
}

function writeByte(writer: ByteWriter, flag: number, value: number | undefined): number {
  if (value === undefined) return 0;
  writer.uint8(value);
  return flag;
}
