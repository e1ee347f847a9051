import type { BulkInput, Progress } from '../../api-types.js';
import { number, plural } from '../format.js';
import { call } from '../server.js';
import type { Action, Outcome, RunningAction } from '../ui/action-dialog.js';

export type BulkVerb = 'replay' | 'discard';

const DONE = { replay: 'Replayed', discard: 'Discarded' };

/** Replays or discards parked messages. `what` says which, such as their error. */
export function bulkAction(
  verb: BulkVerb,
  input: BulkInput,
  what: string | undefined,
  after: Action['after'],
): Action {
  const confirm = `${verb === 'replay' ? 'Replay' : 'Discard'} ${plural(input.count, 'message')}`;
  return {
    title: `${confirm}?`,
    confirm,
    isDestructive: verb === 'discard',
    after,
    body: (
      <>
        {what && <blockquote class="clamp">{what}</blockquote>}
        {verb === 'replay' ? (
          <p>
            Each goes back to <strong>{input.queue}</strong> and to no other queue, with its attempts reset.
            Unless the cause is fixed, it fails and is parked again.
          </p>
        ) : (
          <p>
            This deletes from the parked messages of <strong>{input.queue}</strong>. It cannot be undone.
          </p>
        )}
      </>
    ),
    run: (running) => run(verb, input, running),
  };
}

async function run(
  verb: BulkVerb,
  input: BulkInput,
  { onUpdate, allowStop }: RunningAction,
): Promise<Outcome> {
  const connection = new AbortController();
  const disconnect = (): void => connection.abort();
  let seen = 0;
  try {
    const { changed, wasStopped, error } = await call(verb, input, {
      signal: connection.signal,
      onUpdate: (progress: Progress) => {
        seen = progress.changed ?? 0;
        onUpdate({ done: seen, total: input.count, isWaiting: progress.isWaiting });
      },
      // Behind a load balancer, `stop` may reach another instance. Closing the connection stops the work too.
      onJob: (job) =>
        allowStop(
          () => void call('stop', { job }).then(({ isKnown }) => isKnown || disconnect(), disconnect),
        ),
    });
    seen = changed;
    if (error !== undefined) throw new Error(error);
    if (changed === input.count)
      return { level: 'good', title: `${DONE[verb]} ${plural(changed, 'message')}` };
    return {
      level: 'warning',
      title: `${wasStopped ? 'Stopped. ' : ''}${DONE[verb]} ${number(changed)} of ${plural(input.count, 'message')}`,
      detail: wasStopped
        ? 'The others are still parked.'
        : 'The others were no longer parked. Someone else may have replayed or discarded them.',
    };
  } catch (error) {
    const rest = `${DONE[verb]} at least ${plural(seen, 'message')}. The others are still parked.`;
    if (connection.signal.aborted) return { level: 'warning', title: 'Stopped', detail: rest };
    const detail = [(error as Error).message, ...(seen > 0 ? [rest] : [])].join('\n');
    return { level: 'critical', title: `The ${verb} did not finish`, detail };
  }
}
