import { MalformedFrameError } from './protocol.js';

/** Names that were read lately, by a hash of their bytes. Its size is a power of two. */
const recentNames = Array<string>(256).fill('');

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

  /** Like `shortString`, for text that most messages repeat. Reusing the string is faster than decoding it again. */
  name(): string {
    const { buffer } = this;
    const length = this.uint8();
    const start = this.skip(length);
    const slot = (length * 31 + buffer[start - 1 + length]! * 7) & (recentNames.length - 1);
    const recent = recentNames[slot]!;
    if (recent.length === length) {
      let same = 0;
      while (same < length && recent.charCodeAt(same) === buffer[start + same]) same++;
      if (same === length) return recent;
    }

    const name = buffer.toString('utf8', start, this.offset);
    // Only text with one character for each byte can be compared with bytes.
    if (name.length === length) recentNames[slot] = name;
    return name;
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
