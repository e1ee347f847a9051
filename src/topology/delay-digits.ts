import type { MessageHeaders } from '../message/message.js';

/** How a delay is split into digits. Each position has a "level" exchange, and each non-zero digit a wait queue. */
export interface Scale {
  readonly radix: number;
  /** The value of the lowest digit position, in milliseconds. */
  readonly unit: number;
  /** Precedes the level number in the level's exchange name and header name. */
  readonly levelPrefix: string;
  readonly queueSuffix: string;
}

/** Decimal milliseconds: a message passes few wait queues, but each digit position needs up to nine of them. */
const DECIMAL: Scale = { radix: 10, unit: 1, levelPrefix: '', queueSuffix: '' };

/** Binary seconds: a message passes more wait queues, but 22 of them cover 48 days, where decimal needs 58. */
const BINARY: Scale = { radix: 2, unit: 1000, levelPrefix: 'b', queueSuffix: '.binary' };

export const SCALES: readonly Scale[] = [DECIMAL, BINARY];

/** Higher priorities get their own wait queues: on RabbitMQ 4.2 they block the expiry of other messages. */
const HIGHEST_NORMAL_PRIORITY = 4;

export type PrioritySuffix = '' | '.high';

export const PRIORITY_SUFFIXES: readonly PrioritySuffix[] = ['', '.high'];

export function prioritySuffixOf(priority: number = 0): PrioritySuffix {
  return priority > HIGHEST_NORMAL_PRIORITY ? '.high' : '';
}

export function scaleFor(precision: number): Scale {
  return precision % BINARY.unit === 0 ? BINARY : DECIMAL;
}

/** Splits a delay into digits, least significant first. `delay` must be a multiple of the scale's unit. */
export function digitsOf(scale: Scale, delay: number): number[] {
  return Array.from((delay / scale.unit).toString(scale.radix), Number).toReversed();
}

export function waitTtl(scale: Scale, level: number, digit: number): number {
  return digit * scale.radix ** level * scale.unit;
}

/** The TTL of each wait queue of a level, in milliseconds. */
export function waitTtlsOfLevel(scale: Scale, level: number): number[] {
  return Array.from({ length: scale.radix - 1 }, (_, index) => waitTtl(scale, level, index + 1));
}

export function digitHeader(scale: Scale, level: number): string {
  return `x-warren-delay-${scale.levelPrefix}${level}`;
}

/** The TTLs of the wait queues that a message's headers route it through. They add up to its delay. */
export function waitTtlsInHeaders(headers: MessageHeaders): number[] {
  return Object.entries(headers).flatMap(([name, digit]) => {
    const [, binary, level] = /^x-warren-delay-(b?)(\d+)$/.exec(name) ?? [];
    if (level === undefined) return [];
    return waitTtl(binary ? BINARY : DECIMAL, Number(level), Number.parseInt(String(digit))) || [];
  });
}
