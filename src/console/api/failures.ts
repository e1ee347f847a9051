import type { FailureGroups, ParkedPage, QueueOverview } from '../../admin/dead-letters/triage.js';
import { errorMessage } from '../../util/errors.js';
import type { BulkInput, BulkResult, Calls, Failures, MessageList, Progress } from '../api-types.js';
import { answerEarly, selectionOf, summarizeMessage, toProgress, triageOf } from './parked-messages.js';
import { type CallContext, requireBroker } from './source.js';

/** How many messages of each queue are grouped, until the user asks for all. */
const FIRST_READ = 10_000;
const MAX_GROUPS = 200;
const QUEUES_AT_ONCE = 3;

export async function groupFailures(
  context: CallContext<Failures>,
  input: Calls['failures']['input'],
): Promise<Failures> {
  const { source, signal, update } = context;
  requireBroker(source);
  const rows = (await source.admin.overview({ wait: false, signal })).filter(
    ({ queue }) => (input.queue ?? queue) === queue,
  );
  const queues = rows.filter(({ parked, beingRead }) => (parked ?? 0) > 0 || beingRead);
  const found = new Map<string, FailureGroups>();
  const unreadable = rows
    .filter(({ parkingQueue, parked }) => parkingQueue !== null && parked === null)
    .map(({ queue, problem = '' }) => ({ queue, error: problem }));
  const combined = (): Failures => ({ ...combine(queues, found), unreadable });
  const noteWaiting = ({ isWaiting, done }: Progress): void => {
    if (isWaiting) update({ ...combined(), isWaiting });
    // A search that has found nothing yet reports no groups, only how far it is.
    else if (found.size === 0) update({ ...combined(), read: done });
  };

  const readQueue = async (queue: string): Promise<void> => {
    const note = (groups: FailureGroups): void => {
      found.set(queue, groups);
      update(combined());
    };
    const triage = triageOf(source, queue);
    const selection = selectionOf(source, input);
    const limit = input.readAll ? {} : { maxRead: FIRST_READ };
    note(
      await answerEarly(
        { ...context, update: noteWaiting },
        (options) => triage.groups(selection, { ...options, ...limit }),
        note,
      ),
    );
  };
  const waiting = queues.values();
  const readInTurn = async (): Promise<void> => {
    for (const { queue } of waiting)
      if (!signal.aborted)
        await readQueue(queue).catch((error) => unreadable.push({ queue, error: errorMessage(error) }));
  };
  await Promise.all(Array.from({ length: QUEUES_AT_ONCE }, readInTurn));
  return combined();
}

function combine(
  queues: readonly QueueOverview[],
  found: ReadonlyMap<string, FailureGroups>,
): Omit<Failures, 'unreadable'> {
  const groups = [...found].flatMap(([queue, each]) =>
    each.groups.map(({ id, reason, error, count, firstSeen, lastSeen }) => ({
      id,
      queue,
      reason: reason ?? 'unknown',
      error: error ?? '',
      count,
      firstSeen: firstSeen?.getTime(),
      lastSeen: lastSeen?.getTime(),
    })),
  );
  // Several queues may share a parking queue, whose messages count once.
  const coverage = new Map(
    queues.map(({ queue, parkingQueue, parked }) => [
      parkingQueue,
      found.get(queue) ?? { read: 0, total: parked ?? 0 },
    ]),
  );
  const sum = (key: 'read' | 'total'): number =>
    [...coverage.values()].reduce((all, each) => all + each[key], 0);
  return {
    groups: groups.sort((a, b) => b.count - a.count).slice(0, MAX_GROUPS),
    hasMoreGroups: groups.length > MAX_GROUPS,
    read: sum('read'),
    total: sum('total'),
    isPartial: [...found.values()].some(({ complete, read, total }) => !complete && read < total),
  };
}

export async function listMessages(
  context: CallContext<Progress>,
  input: Calls['messages']['input'],
): Promise<MessageList> {
  const { source } = context;
  const selection = { ...selectionOf(source, input), limit: input.limit };
  const page = await answerEarly<ParkedPage>(context, (options) =>
    triageOf(source, input.queue).page(selection, options),
  );
  return {
    messages: page.messages.map((message) => summarizeMessage(source, message)),
    hasMore: page.hasMore,
  };
}

export async function replayOrDiscard(
  action: 'replay' | 'discard',
  { source, signal, update }: CallContext<Progress>,
  input: BulkInput,
): Promise<BulkResult> {
  const selection = { ...selectionOf(source, input), limit: input.count };
  const { outcome, count, error } = await triageOf(source, input.queue).run(action, selection, {
    signal,
    onProgress: (progress) => update(toProgress(progress)),
  });
  return { changed: count, wasStopped: outcome === 'stopped', error: error && errorMessage(error) };
}
