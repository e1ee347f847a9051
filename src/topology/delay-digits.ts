import type { MessageHeaders } from '../message/message.js';

/** How a delay is written as digits. Each digit has an exchange, and each of its values above 0 a wait queue. */
export interface Scale {
  readonly radix: number;
  /** Milliseconds that the lowest digit counts. */
  readonly unit: number;
  /** Comes before the level's number in its exchange's name and in its header. */
  readonly levelPrefix: string;
  readonly queueSuffix: string;
}

/** At most one wait for each decimal digit, but nine queues for it. */
const DECIMAL: Scale = { radix: 10, unit: 1, levelPrefix: '', queueSuffix: '' };

/** More waits, but far fewer queues: 22 reach 48 days, which decimal seconds need 58 for. */
const BINARY: Scale = { radix: 2, unit: 1000, levelPrefix: 'b', queueSuffix: '.binary' };

export const SCALES: readonly Scale[] = [DECIMAL, BINARY];

/** On RabbitMQ 4.2 a message above this priority holds up the expiry of the others in its quorum queue. */
const HIGHEST_NORMAL_PRIORITY = 4;

export type PrioritySuffix = '' | '.high';

export const PRIORITY_SUFFIXES: readonly PrioritySuffix[] = ['', '.high'];

export function prioritySuffixOf(priority: number = 0): PrioritySuffix {
  return priority > HIGHEST_NORMAL_PRIORITY ? '.high' : '';
}

export function scaleFor(precision: number): Scale {
  return precision % BINARY.unit === 0 ? BINARY : DECIMAL;
}

/** Lowest first. `delay` is a multiple of the scale's unit. */
export function digitsOf(scale: Scale, delay: number): number[] {
  return Array.from((delay / scale.unit).toString(scale.radix), Number).toReversed();
}

export function waitTtl(scale: Scale, level: number, digit: number): number {
  return digit * scale.radix ** level * scale.unit;
}

/** The length of each wait queue of a level, in milliseconds. */
export function waitTtlsOfLevel(scale: Scale, level: number): number[] {
  return Array.from({ length: scale.radix - 1 }, (_, index) => waitTtl(scale, level, index + 1));
}

export function digitHeader(scale: Scale, level: number): string {
  return `x-warren-delay-${scale.levelPrefix}${level}`;
}

/** The waits that a message's headers lead it through, in milliseconds. They add up to its delay. */
export function waitTtlsInHeaders(headers: MessageHeaders): number[] {
  return Object.entries(headers).flatMap(([name, digit]) => {
    const [, binary, level] = /^x-warren-delay-(b?)(\d+)$/.exec(name) ?? [];
    if (level === undefined) return [];
    return waitTtl(binary ? BINARY : DECIMAL, Number(level), Number.parseInt(String(digit))) || [];
  });
}
