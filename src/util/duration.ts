import ms from 'ms';

/** Milliseconds, or a string such as `250ms`, `15s`, `5m`, `2h` or `7d`. */
export type Duration = number | string;

export const DURATION_HINT = 'milliseconds, or a number with a unit such as 250ms, 15s, 5m, 2h or 7d';

/** The longest allowed publish `delay` or retry delay: 366 days. */
export const MAX_DELAY: number = ms('366d');

// An upper-case `M` is not accepted as a duration unit, because many people read it as months.
const DURATION = /^\d{1,16}(\.\d{1,6})? ?([mM][sS]|m|[sShHdD])?$/;

/** Parses a duration to whole milliseconds, rounded up so that nothing happens early. Undefined if it is invalid. */
export function parseDuration(value: unknown): number | undefined {
  const amount = typeof value === 'string' && DURATION.test(value) ? ms(value as ms.StringValue) : value;
  if (typeof amount !== 'number' || !(amount >= 0 && amount <= Number.MAX_SAFE_INTEGER)) return undefined;
  // In floating point, 1.1s is 1100.0000000000002 ms, which must not be rounded up to 1101.
  return Number.isInteger(amount) ? amount : Math.ceil(Number(amount.toFixed(3)));
}

/** Formats milliseconds in the largest unit that represents them exactly, such as `15m` or `1500ms`. */
export function formatDuration(duration: number): string {
  const unit = (['d', 'h', 'm', 's'] as const).find((one) => duration > 0 && duration % ms(`1${one}`) === 0);
  return unit ? `${duration / ms(`1${unit}`)}${unit}` : `${duration}ms`;
}
