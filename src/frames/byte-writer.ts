/** Up to this length, copying ASCII text in a loop is faster than a call into Node's native code. */
const SHORT_TEXT = 48;

/** Appends AMQP's basic types to a buffer that grows. Only the bytes before `length` have been written. */
export class ByteWriter {
  buffer: Buffer;
  length = 0;

  constructor(private readonly capacity: number = 256) {
    this.buffer = Buffer.allocUnsafe(capacity);
  }

  written(): Buffer {
    return this.buffer.subarray(0, this.length);
  }

  /** Appends `count` bytes for the caller to fill, and returns their offset. It may replace `buffer`. */
  reserve(count: number): number {
    const start = this.length;
    this.ensureCapacity(count);
    this.length = start + count;
    return start;
  }

  /** Makes room for `count` more bytes. It grows in large steps, so that many small writes cause few copies. */
  ensureCapacity(count: number): void {
    if (this.length + count <= this.buffer.length) return;
    const larger = Buffer.allocUnsafe(Math.max(this.length + count, 2 * this.length, this.capacity));
    this.buffer.copy(larger, 0, 0, this.length);
    this.buffer = larger;
  }

  uint8(value: number): void {
    const offset = this.reserve(1);
    this.buffer[offset] = value;
  }

  uint16(value: number): void {
    const offset = this.reserve(2);
    this.buffer.writeUInt16BE(value, offset);
  }

  uint32(value: number): void {
    const offset = this.reserve(4);
    this.buffer.writeUInt32BE(value, offset);
  }

  uint64(value: number): void {
    this.uint32(Math.floor(value / 2 ** 32));
    this.uint32(value >>> 0);
  }

  bytes(source: Uint8Array): void {
    const offset = this.reserve(source.length);
    this.buffer.set(source, offset);
  }

  shortString(value: string): void {
    const offset = this.reserve(1);
    const length = this.text(value);
    if (length > 255) throw new TypeError('a name, key or id is longer than 255 bytes');
    this.buffer[offset] = length;
  }

  longString(value: string): void {
    const offset = this.reserve(4);
    this.text(value);
    this.fillSize(offset);
  }

  /** Fills the four bytes that were reserved at `offset` with the number of bytes written after them. */
  fillSize(offset: number): void {
    this.buffer.writeUInt32BE(this.length - offset - 4, offset);
  }

  /** Appends UTF-8, and returns its length in bytes. */
  private text(value: string): number {
    if (value.length <= SHORT_TEXT) {
      const start = this.reserve(value.length);
      const { buffer } = this;
      let allBits = 0;
      for (let index = 0; index < value.length; index++) {
        allBits |= buffer[start + index] = value.charCodeAt(index);
      }
      if (allBits < 0x80) return value.length;
      this.length = start;
    }
    const offset = this.reserve(Buffer.byteLength(value));
    return this.buffer.write(value, offset);
  }
}
