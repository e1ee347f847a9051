import type { OutgoingMessage } from '../message/message.js';
import type { ByteWriter } from './byte-writer.js';
import {
  BASIC_CLASS,
  FRAME_END,
  FRAME_OVERHEAD,
  FrameType,
  HeaderFrameTooLargeError,
  Method,
} from './protocol.js';
import { writeProperties } from './write-properties.js';

/**
 * Appends the frames of one `basic.publish`: method, header and body. If the message cannot be encoded it throws and
 * appends nothing, because a part of a message would make the broker close the connection.
 */
export function writePublish(
  writer: ByteWriter,
  channel: number,
  message: OutgoingMessage,
  frameMax: number,
): void {
  const start = writer.length;
  try {
    writePublishMethod(writer, channel, message);
    writeHeader(writer, channel, message, frameMax);
    writeBody(writer, channel, message.content, frameMax - FRAME_OVERHEAD);
  } catch (error) {
    writer.length = start;
    throw error;
  }
}

export function writeAck(writer: ByteWriter, channel: number, deliveryTag: number, multiple: boolean): void {
  const sizeOffset = startFrame(writer, FrameType.method, channel);
  writer.uint32(Method.ack);
  writer.uint64(deliveryTag);
  writer.uint8(Number(multiple));
  endFrame(writer, sizeOffset);
}

function writePublishMethod(writer: ByteWriter, channel: number, message: OutgoingMessage): void {
  const sizeOffset = startFrame(writer, FrameType.method, channel);
  writer.uint32(Method.publish);
  writer.uint16(0); // reserved
  writer.shortString(message.exchange);
  writer.shortString(message.routingKey);
  writer.uint8(message.mandatory ? 1 : 0);
  endFrame(writer, sizeOffset);
}

function writeHeader(writer: ByteWriter, channel: number, message: OutgoingMessage, frameMax: number): void {
  const start = writer.length;
  const sizeOffset = startFrame(writer, FrameType.header, channel);
  writer.uint16(BASIC_CLASS);
  writer.uint16(0); // reserved
  writer.uint64(message.content.length);
  writeProperties(writer, message);
  endFrame(writer, sizeOffset);
  // Unlike a body, a header cannot be split over several frames.
  if (writer.length - start > frameMax) throw new HeaderFrameTooLargeError(frameMax);
}

function writeBody(writer: ByteWriter, channel: number, content: Buffer, bytesPerFrame: number): void {
  writer.ensureCapacity(content.length + Math.ceil(content.length / bytesPerFrame) * FRAME_OVERHEAD);
  for (let offset = 0; offset < content.length; offset += bytesPerFrame) {
    const sizeOffset = startFrame(writer, FrameType.body, channel);
    writer.bytes(
      content.length <= bytesPerFrame ? content : content.subarray(offset, offset + bytesPerFrame),
    );
    endFrame(writer, sizeOffset);
  }
}

/** Returns the offset of the frame's size, which `endFrame` fills in. */
function startFrame(writer: ByteWriter, type: number, channel: number): number {
  writer.uint8(type);
  writer.uint16(channel);
  return writer.reserve(4);
}

function endFrame(writer: ByteWriter, sizeOffset: number): void {
  writer.fillSize(sizeOffset);
  writer.uint8(FRAME_END);
}
