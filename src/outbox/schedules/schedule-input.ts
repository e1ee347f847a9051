import { timeOf } from '../../publishing/build-message.js';
import type { PublishOptions } from '../../publishing/publish-options.js';
import { DURATION_HINT, parseDuration } from '../../util/duration.js';
import { errorMessage, RabbitError } from '../../util/errors.js';

export interface OutboxPublishOptions extends PublishOptions {
  /**
   * Makes the message wait in PostgreSQL instead of the broker, where `cancel` and `reschedule` find it by this id.
   * Writing the id again replaces the waiting message. It is any text of 1 to 1,000 bytes.
   */
  readonly scheduleId?: string;
}

/** When a scheduled message is due: after `delay`, or at `deliverAt`. At most ten years from now. */
export type ScheduleTime = Pick<PublishOptions, 'delay' | 'deliverAt'>;

/** A checked `ScheduleTime`. `deliverAt` is in milliseconds since the epoch. */
export type Due = { readonly delay: number } | { readonly deliverAt: number };

export interface ScheduleFilter {
  /** Only the messages whose `scheduleId` starts with this text. */
  readonly prefix?: string;
  /** From 1 to 1,000. Default: 100. */
  readonly limit?: number;
  /** The `cursor` of the last message of the previous page. */
  readonly after?: string;
}

export interface CheckedFilter {
  readonly prefix: string;
  readonly limit: number;
  readonly after?: { readonly deliverAt: number; readonly position: string };
}

/** Well below the 2,704 bytes that a PostgreSQL index entry can have. */
const MAX_ID_BYTES = 1000;
const MAX_WAIT = 3653 * 86_400_000;
export const MAX_PAGE = 1000;

export function checkScheduleId(id: unknown): string {
  if (isStorable(id) && id !== '') return id;
  throw invalid(
    `scheduleId must be text of 1 to ${MAX_ID_BYTES} bytes, with no NUL character or lone surrogate`,
  );
}

/** Throws unless exactly one of `delay` and `deliverAt` is given, and is valid. */
export function checkScheduleTime(time: ScheduleTime | undefined, now: number): Due {
  const { delay, deliverAt } = time ?? {};
  if ((delay === undefined) === (deliverAt === undefined)) throw invalid('give either delay or deliverAt');
  const due = delay === undefined ? { deliverAt: checkDeliverAt(deliverAt) } : { delay: checkDelay(delay) };
  if ((due.delay ?? due.deliverAt - now) > MAX_WAIT) throw invalid('a message can wait at most ten years');
  return due;
}

export function checkFilter(filter: ScheduleFilter | undefined): CheckedFilter {
  const { prefix = '', limit = 100, after } = filter ?? {};
  if (!isStorable(prefix)) throw invalid('prefix must be the start of a scheduleId');
  if (!Number.isInteger(limit) || limit < 1 || limit > MAX_PAGE)
    throw invalid(`limit must be a whole number from 1 to ${MAX_PAGE}`);
  if (after === undefined) return { prefix, limit };
  const [, deliverAt, position] = /^(\d{1,14})-(\d{1,18})$/.exec(after) ?? [];
  if (position === undefined) throw invalid('after must be the cursor of a scheduled message');
  return { prefix, limit, after: { deliverAt: Number(deliverAt), position } };
}

/** A lone surrogate would be stored as U+FFFD, so two different ids could name the same message. */
function isStorable(text: unknown): text is string {
  return typeof text === 'string' && Buffer.byteLength(text) <= MAX_ID_BYTES && !/[\0\p{Cs}]/u.test(text);
}

function checkDelay(delay: unknown): number {
  const milliseconds = parseDuration(delay);
  if (milliseconds === undefined) throw invalid(`delay must be ${DURATION_HINT}`);
  return milliseconds;
}

function checkDeliverAt(deliverAt: ScheduleTime['deliverAt']): number {
  try {
    return Math.max(timeOf(deliverAt), 0);
  } catch (error) {
    throw invalid(errorMessage(error));
  }
}

function invalid(problem: string): RabbitError {
  return new RabbitError('INVALID_MESSAGE', `Invalid schedule: ${problem}.`);
}
