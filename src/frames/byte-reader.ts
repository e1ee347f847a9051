import { MalformedFrameError } from './protocol.js';

/** Reads AMQP's basic types from a part of a buffer. Every length from the wire is checked before it is used. */
export class ByteReader {
  constructor(
    readonly buffer: Buffer,
    public offset: number = 0,
    public end: number = buffer.length,
  ) {}

  /** Moves past `length` bytes, and returns the offset of the first one. */
  skip(length: number): number {
    const start = this.offset;
    if (length > this.end - start) throw new MalformedFrameError('a value is longer than the space it is in');
    this.offset = start + length;
    return start;
  }

  uint8(): number {
    return this.buffer[this.skip(1)]!;
  }

  uint16(): number {
    return this.buffer.readUInt16BE(this.skip(2));
  }

  uint32(): number {
    return this.buffer.readUInt32BE(this.skip(4));
  }

  /** A value above 2^53 is rounded. */
  uint64(): number {
    return this.uint32() * 2 ** 32 + this.uint32();
  }

  shortString(): string {
    return this.text(this.uint8());
  }

  text(length: number): string {
    return length === 0 ? '' : this.buffer.toString('utf8', this.skip(length), this.offset);
  }

  /**
   * Copies into memory of its own. A view, or a buffer from Node's pool, would keep a whole chunk alive for as long as
   * a handler keeps the message, and would expose other messages through its `buffer` property.
   */
  bytes(length: number): Buffer {
    const start = this.skip(length);
    const copy = Buffer.allocUnsafeSlow(length);
    this.buffer.copy(copy, 0, start, this.offset);
    return copy;
  }
}
