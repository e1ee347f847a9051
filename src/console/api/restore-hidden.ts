import { isDeepStrictEqual } from 'node:util';
import { isPlainObject } from '../../message/header-table.js';
import { RabbitError } from '../../util/errors.js';

/**
 * Applies the user's changes, from `shown` to `edited`, to the original payload. So a value that was masked or left out
 * keeps its real content, and a mask is never sent.
 */
export function restoreHidden(original: unknown, shown: unknown, edited: unknown): unknown {
  if (isDeepStrictEqual(shown, edited)) return original;
  if (isDeepStrictEqual(shown, original)) return edited;
  if (isPlainObject(original) && isPlainObject(shown) && isPlainObject(edited))
    return restoreFields(original, shown, edited);
  if (Array.isArray(original) && Array.isArray(shown) && Array.isArray(edited))
    return restoreItems(original, shown, edited);
  if (typeof edited === 'object' && edited !== null) throw cannotMatch();
  if (typeof edited === 'string' && typeof shown === 'string' && keepsMask(original, shown, edited))
    throw new RabbitError(
      'REFUSED',
      'This edit changes a text that is partly redacted, and would send the mask in place of its real content. ' +
        'Replace the masked part too, or use warren dlq replay --body.',
    );
  return edited;
}

/** A mask is any word or sign that the shown text has, and the original does not. */
function keepsMask(original: unknown, shown: string, edited: string): boolean {
  const partsOf = (text: string): Set<string> => new Set(text.match(/[\p{L}\p{N}]+|\S/gu));
  const [real, sent] = [partsOf(typeof original === 'string' ? original : ''), partsOf(edited)];
  return [...partsOf(shown)].some((part) => !real.has(part) && sent.has(part));
}

function restoreFields(original: object, shown: object, edited: object): object {
  const [before, seen, after] = [toMap(original), toMap(shown), toMap(edited)];
  const result = new Map(before);
  for (const [key, value] of seen) {
    if (after.has(key)) continue;
    // A removed field with hidden content may have been renamed or moved, together with its mask.
    const hasNewFields = [...after.keys()].some((each) => !seen.has(each));
    if (hasNewFields && !isDeepStrictEqual(value, before.get(key))) throw cannotMatch();
    result.delete(key);
  }
  for (const [key, value] of after)
    result.set(key, seen.has(key) ? restoreHidden(before.get(key), seen.get(key), value) : value);
  return Object.fromEntries(result);
}

/** Items are matched by position, which is only certain if at most one of them has changed. */
function restoreItems(original: unknown[], shown: unknown[], edited: unknown[]): unknown[] {
  const changed = edited.filter((item, index) => !isDeepStrictEqual(item, shown[index]));
  if (changed.length > 1 || edited.length !== shown.length || original.length !== shown.length)
    throw cannotMatch();
  return edited.map((item, index) => restoreHidden(original[index], shown[index], item));
}

function toMap(fields: object): Map<string, unknown> {
  return new Map(Object.entries(fields));
}

function cannotMatch(): RabbitError {
  return new RabbitError(
    'REFUSED',
    'This edit moves or reshapes a part with redacted values, so their real content cannot be put back. ' +
      'Change values in place, and only one item of such a list, or use warren dlq replay --body.',
  );
}
