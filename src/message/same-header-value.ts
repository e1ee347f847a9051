import { isPlainObject } from './header-table.js';

/** Compares two header values deeply. It does not recurse, since a delivery can nest them deeper than the call stack. */
export function isSameHeaderValue(first: unknown, second: unknown): boolean {
  const pairs: [unknown, unknown][] = [[first, second]];
  for (let pair; (pair = pairs.pop());) {
    const [one, other] = pair;
    if (Object.is(one, other)) continue;
    if (Array.isArray(one) && Array.isArray(other)) {
      if (one.length !== other.length) return false;
      for (let index = 0; index < one.length; index++) pairs.push([one[index], other[index]]);
    } else if (isPlainObject(one) && isPlainObject(other)) {
      const names = Object.keys(one);
      if (names.length !== Object.keys(other).length) return false;
      for (const name of names) {
        if (!Object.hasOwn(other, name)) return false;
        pairs.push([one[name], other[name]]);
      }
    } else if (!Buffer.isBuffer(one) || !Buffer.isBuffer(other) || !one.equals(other)) return false;
  }
  return true;
}
