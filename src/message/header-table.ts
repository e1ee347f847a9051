import { type MessageHeaders, quote } from './message.js';

/** AMQP gives a name, a key or an id one length byte. */
export const MAX_NAME_BYTES = 255;

const MAX_DEPTH = 32;

/** A type tag and the widest length or number that can follow it. */
const VALUE_OVERHEAD = 9;

export function isShortString(value: unknown): value is string {
  // Three bytes for each UTF-16 unit is the worst case, so most strings need no counting.
  return typeof value === 'string' && (value.length <= 85 || Buffer.byteLength(value) <= MAX_NAME_BYTES);
}

/**
 * Checks and copies header values, and counts their size on the wire from above. Throws a TypeError for
 * whatever the driver would garble or the broker would close the connection over.
 */
export class HeaderTable {
  bytes = 0;

  constructor(private readonly maxBytes: number) {}

  copy(headers: object, depth = 0): MessageHeaders {
    // Spreading makes even `__proto__` a property of the copy's own, which can then be assigned to.
    const copy: MessageHeaders = { ...headers };
    for (const name of Object.keys(copy)) {
      if (copy[name] === undefined) delete copy[name];
      else copy[name] = this.copyEntry(name, copy[name], depth);
    }
    return copy;
  }

  private copyEntry(name: string, value: unknown, depth: number): unknown {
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
    if (value instanceof Date && !Number.isNaN(value.getTime())) {
      return this.copyValue(name, value.toISOString(), depth);
    }
    if (Array.isArray(value)) return Array.from(value, (item) => this.copyValue(name, item, depth + 1));
    if (isPlainObject(value)) return this.copyObject(value, depth + 1);
    throw new TypeError(
      `header ${quote(name)} holds a value that AMQP cannot carry; use a string, a finite number, ` +
        'a boolean, null, a Buffer, or an array or plain object of those',
    );
  }

  /** The driver reads the key `!` as a type. Only the forms that it delivers keep that meaning. */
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
