import type { CallName } from './api-types.js';

/**
 * The content type of a write. No HTML form can send it, and no body parser of the app claims it, so an edited message
 * is not held to the app's limit for JSON.
 */
export const WRITE_CONTENT_TYPE = 'application/vnd.warren.console';

/** These calls are sent with POST, and are refused by a read-only console. All others are sent with GET. */
export const WRITES: ReadonlySet<CallName> = new Set([
  'replay',
  'discard',
  'edit',
  'pause',
  'resume',
  'cancelSchedule',
  'moveSchedule',
  'stop',
] as const);
