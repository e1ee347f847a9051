import { createHash } from 'node:crypto';
import { z } from 'zod';
import type { Outbox } from '../outbox/outbox.js';
import type { Due } from '../outbox/schedules/schedule-input.js';
import type { SqlTransaction } from '../postgres/transactions.js';
import type { StoredTimeout } from './read/definitions.js';
import { isStorableText, MAX_KEY_BYTES } from './read/limits.js';
import type { LockedSaga } from './saga-table.js';

/** A timeout is a scheduled message to the saga's queue, with this `type` property. */
export const TIMEOUT_TYPE = 'warren.saga.timeout';

export interface TimeoutMessage {
  readonly key: string;
  readonly name: string;
  readonly id: string;
}

export const TIMEOUT_MESSAGE: z.ZodType<TimeoutMessage> = z.object({
  key: z.string().refine((key) => isStorableText(key, MAX_KEY_BYTES)),
  name: z.string(),
  id: z.string(),
});

/** `due` is present if the running step has set the timeout. */
export type Timeout = StoredTimeout & { readonly due?: Due };

/** Schedules the timeouts that a step has set and cancels those that it has removed. Returns the list to store. */
export async function writeTimeouts(
  outbox: Outbox,
  tx: SqlTransaction,
  before: LockedSaga,
  after: ReadonlyMap<string, Timeout>,
  isPartitioned: boolean,
): Promise<StoredTimeout[]> {
  const { name: queue, key } = before;
  const scheduleId = (name: string): string => `saga:${escapeColons(queue)}:${escapeColons(name)}:${key}`;
  // Without a partition key, the timeouts of all sagas would go to the first partition.
  const partitionKey = isPartitioned ? createHash('sha256').update(key).digest('base64') : undefined;
  // It may be too late to cancel. The message then arrives, and is dropped because its id is no longer stored.
  for (const { name } of before.timeouts) if (!after.has(name)) await outbox.cancel(tx, scheduleId(name));
  for (const { name, id, due } of after.values()) {
    const options = { ...due, scheduleId: scheduleId(name), messageId: id, type: TIMEOUT_TYPE, partitionKey };
    if (due) await outbox.send(tx, queue, { key, name, id } satisfies TimeoutMessage, options);
  }
  return Array.from(after.values(), ({ name, id, dueAt }) => ({ name, id, dueAt }));
}

function escapeColons(text: string): string {
  return text.replace(/[\\:]/g, '\\$&');
}
