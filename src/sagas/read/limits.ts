export const MAX_KEY_BYTES = 500;
/** For the name of a saga, the name of a timeout, and an outcome. With the key, two of them must fit in a `scheduleId`. */
export const MAX_NAME_BYTES = 100;
export const MAX_STATE_BYTES = 256 * 1024;

/** PostgreSQL cannot store NUL, and would store a lone surrogate as U+FFFD, so that two keys could name one saga. */
export function isStorableText(text: unknown, maxBytes: number): text is string {
  return typeof text === 'string' && Buffer.byteLength(text) <= maxBytes && /^[^\0\p{Cs}]+$/u.test(text);
}

export function textRule(maxBytes: number): string {
  return `a string of 1 to ${maxBytes} bytes, with no NUL character or lone surrogate`;
}
