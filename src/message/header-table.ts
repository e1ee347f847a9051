import { type EncodedProperties, type MessageHeaders, quote } from './message.js';

/** AMQP limits names, routing keys and ids to 255 bytes, because their length is stored in one byte. */
export const MAX_NAME_BYTES = 255;

const MAX_DEPTH = 32;

/** The most bytes that a header value needs besides its data: a type tag, and an 8-byte length or number. */
const VALUE_OVERHEAD = 9;

export function isShortString(value: unknown): value is string {
  // A UTF-16 unit takes at most three bytes, so a string of up to 85 units fits without counting its bytes.
  return typeof value === 'string' && (value.length <= 85 || Buffer.byteLength(value) <= MAX_NAME_BYTES);
}

/** Each invalid UTF-8 byte is decoded as a 3-byte character, which can push a delivery's routing key past 255 bytes. */
export function toShortString(routingKey: string): string {
  const fits: boolean = isShortString(routingKey);
  return fits ? routingKey : routingKey.replaceAll('\uFFFD', '?');
}

/**
 * Validates and copies header values, and computes an upper bound of their encoded size. Throws a TypeError for a value
 * that AMQP cannot carry or that would make the broker close the connection.
 */
export class HeaderTable {
  bytes = 0;

  /** A header that is unchanged from `original` needs no check, since it is written as the bytes that it arrived in. */
  constructor(
    private readonly maxBytes: number,
    private readonly original?: EncodedProperties,
  ) {}

  copy(headers: object, depth = 0): MessageHeaders {
    // Spreading makes even `__proto__` an own property of the copy, so assigning to it cannot change the prototype.
    const copy: MessageHeaders = { ...headers };
    for (const name of Object.keys(copy)) {
      if (copy[name] === undefined) delete copy[name];
      else copy[name] = this.copyEntry(name, copy[name], depth);
    }
    return copy;
  }

  private copyEntry(name: string, value: unknown, depth: number): unknown {
    const encoded = depth === 0 && this.original?.bytesOfHeader(name, value);
    if (encoded) {
      this.count(encoded.length + VALUE_OVERHEAD);
      return value;
    }
    if (!isShortString(name)) throw new TypeError(`a header's name is longer than ${MAX_NAME_BYTES} bytes`);
    this.count(1 + Buffer.byteLength(name));
    return this.copyValue(name, value, depth);
  }

  private copyValue(name: string, value: unknown, depth: number): unknown {
    if (depth > MAX_DEPTH) throw new TypeError(`header ${quote(name)} is nested more than ${MAX_DEPTH} deep`);
    this.count(VALUE_OVERHEAD);
    if (typeof value === 'string' || Buffer.isBuffer(value)) {
      this.count(Buffer.byteLength(value));
      return value;
    }
    if (value === null || typeof value === 'boolean' || Number.isFinite(value)) return value;
    if (isInt64(value)) return value;
    if (value instanceof Date && !Number.isNaN(value.getTime())) {
      return this.copyValue(name, value.toISOString(), depth);
    }
    if (Array.isArray(value)) return Array.from(value, (item) => this.copyValue(name, item, depth + 1));
    if (isPlainObject(value)) return this.copyObject(value, depth + 1);
    throw new TypeError(
      `header ${quote(name)} holds a value that AMQP cannot carry; use a string, a finite number, ` +
        'a bigint that fits 64 bits with its sign, a boolean, null, a Buffer, or an array or plain object of those',
    );
  }

  /** In amqplib's notation, the key `!` is a type tag. Keep that for timestamps and decimals, and escape any other object. */
  private copyObject(object: MessageHeaders, depth: number): unknown {
    if (!Object.hasOwn(object, '!')) return this.copy(object, depth);
    const { '!': type, value } = object;
    if (type === 'timestamp' && isUnsigned(value, 2 ** 64)) return { '!': type, value };
    if (type === 'decimal' && isPlainObject(value)) {
      const { places, digits } = value;
      if (isUnsigned(places, 255) && isUnsigned(digits, 2 ** 32 - 1))
        return { '!': type, value: { places, digits } };
    }
    return {
      '!': 'table',
      value: this.copy(type === 'table' && isPlainObject(value) ? value : object, depth),
    };
  }

  private count(bytes: number): void {
    this.bytes += bytes;
    if (this.bytes > this.maxBytes) {
      throw new TypeError(`the headers are larger than ${this.maxBytes} bytes; move data to the payload`);
    }
  }
}

export function isPlainObject(value: unknown): value is MessageHeaders {
  return Object.prototype.toString.call(value) === '[object Object]';
}

export function isUnsigned(value: unknown, max: number): value is number {
  return typeof value === 'number' && Number.isInteger(value) && value >= 0 && value <= max;
}

export function isInt64(value: unknown): value is bigint {
  return typeof value === 'bigint' && BigInt.asIntN(64, value) === value;
}
