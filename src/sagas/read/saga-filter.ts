import { z } from 'zod';
import { duration, integer, keys, oneOf } from '../../config/value-schemas.js';
import { printable } from '../../message/message.js';
import type { Duration } from '../../util/duration.js';
import { RabbitError } from '../../util/errors.js';
import { isStorableText, MAX_KEY_BYTES, textRule } from './limits.js';

/** An `idle` saga is open, has had no step for `idleFor`, and has no timeout still to come. */
export type SagaStatus = 'open' | 'idle' | 'ended';

export interface SagaFilter {
  /** The saga's name, which is the key of its queue. */
  readonly name?: string;
  /** `open` includes the idle ones. */
  readonly status?: SagaStatus;
  /** Default: `1h`. */
  readonly idleFor?: Duration;
  readonly outcome?: string;
  readonly keyPrefix?: string;
  /** From 1 to 1,000. Default: 100. */
  readonly limit?: number;
  /** The `cursor` of the last saga of the previous page. */
  readonly after?: string;
}

type Position = readonly [updatedAt: number, name: string, key: string];

export interface CheckedFilter extends Omit<SagaFilter, 'after'> {
  readonly idleFor: number;
  readonly limit: number;
  readonly after?: Position;
}

const text = z.custom<string>(
  (value) => value === '' || isStorableText(value, MAX_KEY_BYTES),
  `is not ${textRule(MAX_KEY_BYTES)}`,
);
const POSITION = z.tuple([z.int().min(0).max(1e14), text, text]);
const NOT_A_CURSOR = 'is not the cursor of a saga';

const FILTER = keys({
  name: text.optional(),
  status: oneOf('open', 'idle', 'ended').optional(),
  idleFor: duration('0', '3650d').prefault('1h'),
  outcome: text.optional(),
  keyPrefix: text.optional(),
  limit: integer(1, 1000).default(100),
  after: z
    .string(NOT_A_CURSOR)
    .transform(fromCursor)
    .pipe(z.custom<Position>(Boolean, NOT_A_CURSOR))
    .optional(),
});

export function checkFilter(filter: SagaFilter): CheckedFilter {
  const { data, error } = FILTER.safeParse(filter);
  if (data) return data;
  const problems = error.issues.map(({ path, message }) => `${path.join('.') || 'filter'}: ${message}.`);
  throw new RabbitError('INVALID_MESSAGE', printable(`Invalid saga filter. ${problems.join(' ')}`));
}

export function toCursor(position: Position): string {
  return Buffer.from(JSON.stringify(position)).toString('base64url');
}

function fromCursor(cursor: string): Position | undefined {
  try {
    return POSITION.parse(JSON.parse(Buffer.from(cursor, 'base64url').toString()));
  } catch {
    return undefined;
  }
}
