import { types } from 'node:util';
import { z } from 'zod';
import { DURATION_HINT, parseDuration } from '../util/duration.js';
import { isPlainObject } from '../message/header-table.js';
import { closestMatch } from './problems.js';
import type { PasswordFunction } from './rabbit-config.js';

// Error messages in this file have the form "problem; fix", and are printed right after the invalid value.

export const MAX_NAME_BYTES = 255;
const MAX_TABLE_BYTES = 32 * 1024;

export type Keys<Shape extends z.ZodRawShape> = z.ZodPreprocess<ReturnType<typeof z.strictObject<Shape>>>;

/** A schema for a section with only these keys. For an unknown key, it suggests the closest known one. */
export function keys<Shape extends z.ZodRawShape>(shape: Shape): Keys<Shape> {
  const known = Object.keys(shape);
  const object = z.strictObject(
    shape,
    `is not a section; give it keys such as ${known.slice(0, 3).join(', ')}`,
  );
  return z.preprocess((value, context) => {
    for (const key of isPlainObject(value) ? Object.keys(value) : []) {
      if (known.includes(key)) continue;
      const suggestion = closestMatch(key, known);
      const message = `unknown key; ${suggestion ? `did you mean "${suggestion}"?` : `use one of ${known.join(', ')}`}`;
      context.addIssue({ code: 'custom', path: [key], message, params: { unknownKey: true } });
    }
    return value;
  }, object);
}

/** A schema that converts a string or number with `parse`, and fails with `message` if that returns undefined. */
function parsed<T>(message: string, parse: (value: string | number) => T | undefined): z.ZodType<T> {
  return z.union([z.string(), z.number()], message).transform((value, context) => {
    const result = parse(typeof value === 'string' ? value.trim() : value);
    if (result !== undefined) return result;
    context.addIssue({ code: 'custom', message });
    return z.NEVER;
  });
}

export function toBoolean(value: unknown): unknown {
  if (typeof value !== 'string') return value;
  if (/^(true|yes|on)$/i.test(value.trim())) return true;
  return /^(false|no|off)$/i.test(value.trim()) ? false : value;
}

function toNumber(value: unknown): unknown {
  const isNumeric =
    typeof value === 'string' && /^[-+]?(\d[\d_]*)?\.?\d(\d*e\d)?$/i.test(value.trim().slice(0, 40));
  return isNumeric ? Number(value.replaceAll('_', '')) : value;
}

export const text = z.preprocess(
  (value) => (typeof value === 'number' ? String(value) : value),
  z.string('is not text; write a single value, in quotes if it has special characters'),
);

/** A YAML file can only hold text, so `schema.json` leaves the function out. */
export const password = z.union(
  [text, z.custom<PasswordFunction>((value) => typeof value === 'function')],
  'is not a string; quote it if it has special characters, or in code, pass a function that returns it',
);

export const shortText = text.refine(
  (value) => Buffer.byteLength(value) <= MAX_NAME_BYTES,
  `is longer than ${MAX_NAME_BYTES} bytes; shorten it`,
);

export const name = shortText.refine((value) => value !== '', 'is empty; give a name');

/** RabbitMQ strips line breaks from a queue name when declaring it but not when routing, so they are rejected. */
export const queueName = name.refine((value) => !/[\r\n]/.test(value), 'contains a line break; remove it');

export const boolean = z.preprocess(toBoolean, z.boolean('is not a boolean; use true or false'));

export const off = z.preprocess(toBoolean, z.literal(false));

export function integer(min: number, max: number = Number.MAX_SAFE_INTEGER): z.ZodType<number> {
  const range = max === Number.MAX_SAFE_INTEGER ? `${min} or more` : `from ${min} to ${max}`;
  const message = `is invalid; use a whole number, ${range}`;
  return z.preprocess(toNumber, z.int(message).min(min, message).max(max, message));
}

export function decimal(min: number, max: number): z.ZodType<number> {
  const message = `is invalid; use a number from ${min} to ${max}`;
  return z.preprocess(toNumber, z.number(message).min(min, message).max(max, message));
}

export function oneOf<const T extends string>(...values: [T, ...T[]]): z.ZodType<T> {
  return z.preprocess(
    (value) => (typeof value === 'string' ? value.trim().toLowerCase().replaceAll('_', '-') : value),
    z.enum(values, `is invalid; use one of ${values.join(', ')}`),
  );
}

export function duration(min: string, max: string): z.ZodType<number> {
  const [least = 0, most = 0] = [min, max].map(parseDuration);
  return parsed(`is not a duration; write ${DURATION_HINT}`, parseDuration).refine(
    (value) => value >= least && value <= most,
    `is out of range; write a duration from ${min} to ${max}`,
  );
}

export function bytes(min: number): z.ZodType<number> {
  return parsed(`is not a size; write ${min} or more bytes, or a number with KiB, MiB or GiB`, (value) => {
    const [, digits, unit] = /^(\d+) ?([KMG])iB$/i.exec(String(value)) ?? [];
    const size = unit ? Number(digits) * 1024 ** ('KMG'.indexOf(unit.toUpperCase()) + 1) : toNumber(value);
    return typeof size === 'number' && Number.isSafeInteger(size) && size >= min ? size : undefined;
  });
}

/** RabbitMQ compares `x-max-age` as a string on redeclaration, so a value in its own format is not converted. */
export const maxAge = parsed(
  'is not a valid age; use whole seconds or a larger unit, such as 12h, 7d, 1M or 1Y',
  (value) => {
    if (/^[1-9]\d{0,9}[YMDdhms]$/.test(String(value))) return String(value).replace('d', 'D');
    const seconds = (parseDuration(value) ?? 0) / 1000;
    return seconds >= 1 && Number.isInteger(seconds) ? `${seconds}s` : undefined;
  },
);

const TIMESTAMP = z.union([z.iso.date(), z.iso.datetime({ offset: true })]);

export const offset = z.preprocess(
  (value) => (types.isDate(value) ? value.toJSON() : value),
  parsed(
    'is not an offset; write first, last, next, a number, or a time with its zone such as 2030-01-31T09:00:00Z',
    (value) => {
      const word = (['first', 'last', 'next'] as const).find(
        (known) => known === String(value).toLowerCase(),
      );
      if (word) return word;
      if (/^\d{1,15}$/.test(String(value))) return Number(value);
      const timestamp = String(value).replace(' ', 'T');
      return TIMESTAMP.safeParse(timestamp).success && timestamp >= '1970' ? new Date(timestamp) : undefined;
    },
  ),
);

/** RabbitMQ 4.1 and later refuse a `frame_max` below 8 KiB. */
export const frameMax = bytes(0).refine(
  (value) => value === 0 || (value >= 8192 && value <= 2 ** 30),
  "is out of range; use a size from 8KiB to 1GiB, or 0 for the broker's limit",
);

/** Besides one channel for each consumer, a connection needs a few to publish, declare and inspect. */
export const channelMax = integer(0, 65_535).refine(
  (value) => value === 0 || value >= 8,
  "is too low; use 8 or more, or 0 for the broker's limit",
);

export const exchangeType = parsed(
  'is not an exchange type; write topic, direct, fanout, headers, or a plugin type that starts with "x-"',
  (value) => /^(topic|direct|fanout|headers|x-[\w.-]{1,200})$/.exec(String(value).toLowerCase())?.[0],
);

/** An AMQP field table. It is validated without `z.record`, which would drop a key named `__proto__`. */
export const table = z
  .custom<Record<string, unknown>>(isPlainObject, 'is not a section; give it keys and values')
  .superRefine((fields, context) => {
    const wrong = Object.entries(fields).filter(([key, value]) => !isField(key, value));
    for (const [key] of wrong) {
      const message = `cannot be sent to the broker; use text, a finite number or a boolean, under a key of at most ${MAX_NAME_BYTES} bytes`;
      context.addIssue({ code: 'custom', path: [key], message });
    }
    if (wrong.length === 0 && Buffer.byteLength(JSON.stringify(fields)) > MAX_TABLE_BYTES) {
      context.addIssue({ code: 'custom', message: 'is larger than 32 KiB; make it smaller' });
    }
  });

function isField(key: string, value: unknown): boolean {
  // amqplib treats a "!" key as a type annotation, so it cannot be sent as an ordinary field.
  if (key === '!' || Buffer.byteLength(key) > MAX_NAME_BYTES) return false;
  if (Array.isArray(value)) return value.every((item) => isField('', item));
  if (isPlainObject(value)) return Object.entries(value).every(([inner, item]) => isField(inner, item));
  if (typeof value === 'number') return Math.abs(value) <= Number.MAX_SAFE_INTEGER;
  return value === null || typeof value === 'string' || typeof value === 'boolean' || Buffer.isBuffer(value);
}

export function listOf<T>(item: z.ZodType<T>): z.ZodType<T[]> {
  return z.array(item, 'is not a list; write [a, b], or start each item with "- "');
}

export function oneOrMore<T>(item: z.ZodType<T>): z.ZodType<T[]> {
  return z.preprocess(
    (value) => (Array.isArray(value) ? value : [value]),
    z.array(item).min(1, 'is empty; give at least one'),
  );
}
