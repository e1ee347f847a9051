import { ByteReader } from './byte-reader.js';
import {
  BASIC_CLASS,
  FRAME_END,
  FRAME_OVERHEAD,
  FRAME_START_BYTES,
  FrameType,
  MalformedFrameError,
  Method,
} from './protocol.js';
import { ReceivedProperties } from './read-properties.js';

/** A decoded method, header or body frame, in the shape that amqplib's channels take. */
export type MessageFrame =
  | { readonly channel: number; readonly id: number; readonly fields: object }
  | {
      readonly channel: number;
      readonly id: number;
      readonly size: number;
      readonly fields: ReceivedProperties;
    }
  | { readonly channel: number; readonly content: Buffer };

/**
 * The largest frame that is accepted, as in amqplib. It is not the connection's `frame_max`, because RabbitMQ delivers
 * a header frame whole, however much dead-lettering has added to it.
 */
const MAX_FRAME_BYTES = 64 * 1024 * 1024;

const NO_BYTES = Buffer.alloc(0);

/** Splits the chunks from a socket into frames, and decodes those that carry messages and confirms. */
export class FrameReader {
  private chunk: Buffer = NO_BYTES;
  private offset = 0;
  /** The start of a frame that earlier chunks left incomplete. Memory is only used for bytes that have arrived. */
  private parts: Buffer[] = [];
  private partsLength = 0;
  /** How many bytes `parts` must reach: first the start of the frame, which holds its size, and then all of it. */
  private needed = FRAME_START_BYTES;

  /** Call it only after `next` has returned undefined. */
  push(chunk: Buffer): void {
    this.chunk = chunk;
    this.offset = 0;
  }

  /**
   * Returns the next frame: decoded, or as its bytes if it is not about a message. Returns undefined if more input is
   * needed, and throws a `MalformedFrameError` for input that is not AMQP.
   */
  next(): MessageFrame | Buffer | undefined {
    const { chunk, offset } = this;
    if (this.partsLength === 0 && chunk.length - offset >= FRAME_START_BYTES) {
      const end = offset + frameLength(chunk, offset);
      if (end <= chunk.length) {
        this.offset = end;
        return decodeFrame(chunk, offset, end);
      }
    }
    return this.nextFromParts();
  }

  private nextFromParts(): MessageFrame | Buffer | undefined {
    if (!this.collect()) return undefined;
    if (this.needed === FRAME_START_BYTES) {
      this.needed = frameLength(Buffer.concat(this.parts), 0);
      if (!this.collect()) return undefined;
    }
    const frame = Buffer.allocUnsafeSlow(this.needed);
    this.parts.reduce((offset, part) => offset + part.copy(frame, offset), 0);
    this.parts = [];
    this.partsLength = 0;
    this.needed = FRAME_START_BYTES;
    return decodeFrame(frame, 0, frame.length);
  }

  /** Moves bytes from the chunk to `parts`, and tells whether they have reached the length that is needed. */
  private collect(): boolean {
    const length = Math.min(this.needed - this.partsLength, this.chunk.length - this.offset);
    if (length > 0) this.parts.push(this.chunk.subarray(this.offset, (this.offset += length)));
    this.partsLength += length;
    if (this.partsLength === this.needed) return true;
    this.push(NO_BYTES);
    return false;
  }
}

function frameLength(buffer: Buffer, start: number): number {
  const size = buffer.readUInt32BE(start + 3);
  if (size > MAX_FRAME_BYTES) throw new MalformedFrameError(`it claims a size of ${size} bytes`);
  return size + FRAME_OVERHEAD;
}

function decodeFrame(buffer: Buffer, start: number, end: number): MessageFrame | Buffer {
  if (buffer[end - 1] !== FRAME_END) throw new MalformedFrameError('its last byte is not the end marker');
  const channel = buffer.readUInt16BE(start + 1);
  const payload = new ByteReader(buffer, start + FRAME_START_BYTES, end - 1);
  switch (buffer[start]) {
    case FrameType.method: {
      const id = payload.uint32();
      const fields = readMethod(id, payload);
      return fields ? { channel, id, fields } : buffer.subarray(start, end);
    }
    case FrameType.header: {
      if (payload.uint16() !== BASIC_CLASS)
        throw new MalformedFrameError('a header is not of the class basic');
      payload.skip(2); // reserved
      return { channel, id: BASIC_CLASS, size: payload.uint64(), fields: new ReceivedProperties(payload) };
    }
    case FrameType.body: {
      // A frame that has its memory to itself needs no second copy.
      const isAlone = end - start === buffer.buffer.byteLength;
      const size = payload.end - payload.offset;
      return {
        channel,
        content: isAlone ? buffer.subarray(payload.offset, payload.end) : payload.bytes(size),
      };
    }
    default:
      return buffer.subarray(start, end);
  }
}

function readMethod(id: number, reader: ByteReader): object | undefined {
  switch (id) {
    case Method.deliver:
      return {
        consumerTag: reader.name(),
        deliveryTag: reader.uint64(),
        redelivered: (reader.uint8() & 1) === 1,
        exchange: reader.name(),
        routingKey: reader.name(),
      };
    case Method.ack:
    case Method.nack:
      return { deliveryTag: reader.uint64(), multiple: (reader.uint8() & 1) === 1 };
    case Method.return:
      return {
        replyCode: reader.uint16(),
        replyText: reader.shortString(),
        exchange: reader.name(),
        routingKey: reader.name(),
      };
    default:
      return undefined;
  }
}
