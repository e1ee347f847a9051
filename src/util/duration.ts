import ms from 'ms';

/** Milliseconds, or a string such as `250ms`, `15s`, `5m`, `2h` or `7d`. */
export type Duration = number | string;

export const DURATION_HINT = 'milliseconds, or a number with a unit such as 250ms, 15s, 5m, 2h or 7d';

/** The longest `delay` or retry delay: a leap year. */
export const MAX_DELAY: number = ms('366d');

// `M` is left out: to many people it means months.
const DURATION = /^\d{1,16}(\.\d{1,6})? ?([mM][sS]|m|[sShHdD])?$/;

/** Whole milliseconds, rounded up so that nothing happens early; undefined if `value` is no duration. */
export function parseDuration(value: unknown): number | undefined {
  const amount = typeof value === 'string' && DURATION.test(value) ? ms(value as ms.StringValue) : value;
  if (typeof amount !== 'number' || !(amount >= 0 && amount <= Number.MAX_SAFE_INTEGER)) return undefined;
  // 1.1s is 1100.0000000000002 in binary, which must not round up.
  return Number.isInteger(amount) ? amount : Math.ceil(Number(amount.toFixed(3)));
}
