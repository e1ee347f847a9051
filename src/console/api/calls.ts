import { z } from 'zod';
import type { CallName, Calls } from '../api-types.js';
import { groupFailures, listMessages, replayOrDiscard } from './failures.js';
import { pauseOrResume } from './instances.js';
import { downloadBody, editMessage, showMessage } from './message.js';
import { buildOverview } from './overview.js';
import { listSagas, showSaga } from './sagas.js';
import { cancelSchedule, listSchedules, moveSchedule } from './schedules.js';
import type { CallContext } from './source.js';
import { findDrift, showTopology, trace } from './topology.js';

export interface CallDefinition<Input = unknown, Result = unknown, Update = unknown> {
  readonly input: z.ZodType<Input>;
  readonly run: (context: CallContext<Update>, input: Input) => Result | Promise<Result>;
}

type Definitions = {
  readonly [Name in Exclude<CallName, 'stop'>]: CallDefinition<
    Calls[Name]['input'],
    Calls[Name]['result'],
    Calls[Name]['update']
  >;
};

const MAX_LISTED = 500;

const text = z.string().min(1).max(4096);
const optionalText = text.optional();
const time = z.number().min(0).max(8.64e15);

// Inputs are strict, because ignoring a mistyped condition would select more messages than were meant.
const nothing = z.strictObject({});
const queue = z.strictObject({ queue: text });
const filter = z.strictObject({
  queue: optionalText,
  search: optionalText,
  header: text.regex(/^[^=]+=/, 'Expected name=value').optional(),
});
const messageFilter = filter.extend({ queue: text, group: optionalText });
const address = queue.extend({ ref: text });
const bulk = messageFilter.extend({
  refs: z.array(text).min(1).max(MAX_LISTED).optional(),
  count: z.int().min(1),
  lastSeen: time.optional(),
});
const edit = address
  .extend({ text: z.string().optional(), base64: z.string().optional(), isDecoded: z.boolean().optional() })
  .refine((input) => (input.text === undefined) !== (input.base64 === undefined), 'Expected text or base64');

export const stopInput = z.strictObject({ job: text });

export const CALLS: Definitions = {
  overview: { input: nothing, run: buildOverview },
  failures: { input: filter.extend({ readAll: z.boolean().optional() }), run: groupFailures },
  messages: { input: messageFilter.extend({ limit: z.int().min(1).max(MAX_LISTED) }), run: listMessages },
  message: { input: address, run: showMessage },
  download: { input: address, run: downloadBody },
  topology: { input: nothing, run: showTopology },
  drift: { input: nothing, run: findDrift },
  trace: {
    input: z.strictObject({ exchange: z.string().max(255), key: z.string().max(255), headers: optionalText }),
    run: trace,
  },
  schedules: { input: z.strictObject({ prefix: optionalText, after: optionalText }), run: listSchedules },
  sagas: {
    input: z.strictObject({
      name: optionalText,
      status: z.enum(['open', 'idle', 'ended']),
      idleFor: z.int().min(1),
      after: optionalText,
    }),
    run: listSagas,
  },
  saga: { input: z.strictObject({ name: text, key: text }), run: showSaga },
  replay: { input: bulk, run: (context, input) => replayOrDiscard('replay', context, input) },
  discard: { input: bulk, run: (context, input) => replayOrDiscard('discard', context, input) },
  edit: { input: edit, run: editMessage },
  pause: { input: queue, run: ({ source }, input) => pauseOrResume('pause', source, input.queue) },
  resume: { input: queue, run: ({ source }, input) => pauseOrResume('resume', source, input.queue) },
  cancelSchedule: { input: z.strictObject({ id: text }), run: cancelSchedule },
  moveSchedule: { input: z.strictObject({ id: text, at: time.optional() }), run: moveSchedule },
};
