import { createHash } from 'node:crypto';
import type { DeadLetter } from './dead-letter.js';
import { fingerprintOf } from './fingerprint.js';
import type { Coverage, FailureGroup, FailureGroups } from './triage.js';

const MAX_GROUPS = 1000;

/** Errors are stored cut off at a fixed length, so their ends vary with the length of the ids in them. */
const MAX_MASKED_LENGTH = 300;
const MAX_INPUT_LENGTH = 1000;

const UUID = /[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}/gi;
const EMAIL = /[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+/g;
const WEEKDAY_AND_MONTH = /\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? (?:\d+ )?[A-Z][a-z]{2}(?= \d)/g;
const WORD = /[\p{L}\p{N}_-]+/gu;
const VARIES = /\p{N}|^[a-f]{8,}$/u;
const ID_PREFIX = /^(?:[a-z]{2,}|[A-Z]{2,})[-_]/;
const ADJACENT_MASKS = /\*(?:[.,:/+ ]?\*)+/g;

/** Replaces ids, numbers, dates and email addresses with `*`, so that errors with one cause have one text. */
export function maskVariableParts(text: string): string {
  const masked = text
    .slice(0, MAX_INPUT_LENGTH)
    .replace(UUID, '0')
    .replace(EMAIL, '0')
    .replace(WEEKDAY_AND_MONTH, '0')
    .replace(WORD, (word) => (VARIES.test(word) ? `${ID_PREFIX.exec(word)?.[0] ?? ''}*` : word))
    .replace(ADJACENT_MASKS, '*');
  return masked.length > MAX_MASKED_LENGTH ? `${masked.slice(0, MAX_MASKED_LENGTH)}…` : masked;
}

/** The group that a message of `queue` belongs to. */
export function groupOf(
  letter: Pick<DeadLetter, 'reason' | 'error'>,
  queue: string,
): Pick<FailureGroup, 'id' | 'reason' | 'error'> {
  const reason = letter.reason === undefined ? null : maskVariableParts(letter.reason);
  const error = letter.error === undefined ? null : maskVariableParts(letter.error);
  const hash = createHash('sha256').update(JSON.stringify([queue, reason, error]));
  return { id: hash.digest('hex').slice(0, 10), reason, error };
}

/** Counts the messages of one queue by group. */
export class GroupCounter {
  private readonly groups = new Map<string, { -readonly [Key in keyof FailureGroup]: FailureGroup[Key] }>();
  private ungrouped = 0;

  constructor(private readonly queue: string) {}

  add(letter: DeadLetter): void {
    const { failedAt, errorType, messageId } = letter;
    const { id, reason, error } = groupOf(letter, this.queue);
    const group = this.groups.get(id);
    if (group) {
      group.count++;
      if (group.errorType !== errorType) group.errorType = undefined;
      if (failedAt && !(group.firstSeen && group.firstSeen <= failedAt)) group.firstSeen = failedAt;
      if (failedAt && !(group.lastSeen && group.lastSeen >= failedAt)) group.lastSeen = failedAt;
    } else if (this.groups.size < MAX_GROUPS) {
      const example = {
        messageId,
        fingerprint: fingerprintOf(letter),
        error: letter.error?.slice(0, MAX_INPUT_LENGTH),
      };
      const seen = { firstSeen: failedAt, lastSeen: failedAt };
      this.groups.set(id, { id, count: 1, reason, error, errorType, queue: this.queue, ...seen, example });
    } else {
      this.ungrouped++;
    }
  }

  result({ read, total, complete }: Coverage): FailureGroups {
    const { ungrouped } = this;
    const groups = Array.from(this.groups.values(), (group) => ({ ...group }));
    groups.sort((a, b) => b.count - a.count);
    return { groups, ungrouped, read, total, complete: complete && ungrouped === 0 };
  }
}
