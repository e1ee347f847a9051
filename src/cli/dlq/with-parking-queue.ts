import type { ReaderOptions } from '../../admin/dead-letters/choose-reader.js';
import { ParkingQueue } from '../../admin/dead-letters/parking-queue.js';
import { checkSelection, type DeadLetterSelection } from '../../admin/dead-letters/selection.js';
import type { TriageOptions, TriageProgress } from '../../admin/dead-letters/triage.js';
import { PolicyMatcher } from '../../admin/policy-matcher.js';
import { quote } from '../../message/message.js';
import type { Plan } from '../../topology/plan.js';
import { errorMessage, RabbitError } from '../../util/errors.js';
import type { ExitCode } from '../command.js';
import type { CommandContext } from '../command-context.js';
import { withBroker } from '../connection.js';
import { onStopSignal } from '../stop-signals.js';
import { styled } from '../terminal.js';
import { IdPrefixes, mayBePrefix } from './id-prefixes.js';
import { selectionOf, type SelectionOptions } from './options.js';

/** An open parking queue, and the messages that the command's options select. */
export interface OpenParkingQueue {
  readonly parking: ParkingQueue;
  readonly selection: DeadLetterSelection;
  /** Aborts on Ctrl-C. */
  readonly signal: AbortSignal;
  /** Runs one read of the queue, with a progress bar if it has a label. */
  readonly read: <T>(label: string | undefined, work: (options: TriageOptions) => Promise<T>) => Promise<T>;
}

/** Only a command that `looks` accepts an `--id` that is the start of several ids. */
export async function withParkingQueue(
  context: CommandContext<SelectionOptions>,
  kind: 'looks' | 'changes' | 'deletes unasked',
  work: (open: OpenParkingQueue) => Promise<ExitCode>,
): Promise<ExitCode> {
  const { terminal, options } = context;
  const plan = context.loadPlan({ fileOptional: true });
  const given = selectionOf(options);
  checkSelection(given);
  const stop = new AbortController();
  const { signal } = stop;
  return withBroker(plan, async ({ client }) => {
    const parking = new ParkingQueue(client, plan, context.args[0]!, readerOptions(context, plan));
    let hasWaited = false;
    const read: OpenParkingQueue['read'] = (label, run) =>
      terminal.withProgress(label ?? '', (update) => {
        const onProgress = ({ phase, read: done, total }: TriageProgress): void => {
          // A read that reaches its limit is done before the end of the queue.
          if (phase !== 'waiting' && label)
            update(done, phase === 'reading' || signal.aborted ? total : done);
          if (phase !== 'waiting' || hasWaited) return;
          hasWaited = true;
          terminal.note(`Waiting for another reader of ${quote(parking.name)} to finish.`);
        };
        return run({ signal, onProgress });
      });
    // The first Ctrl-C or stop signal lets the reader restore the queue's order. A second one kills the process.
    const stopListening = onStopSignal(() => {
      stopListening();
      terminal.note("Stopping after the queue's order has been restored.");
      stop.abort(new RabbitError('ABORTED', 'Interrupted.'));
    });
    try {
      const open = { parking, selection: given, signal, read };
      // With --in-place, the extra read would count toward the delivery limit.
      if (options.inPlace || !options.id?.some(mayBePrefix)) return await work(open);
      const prefixes = new IdPrefixes(options.id, kind === 'deletes unasked');
      await read('Finding the id', (reading) =>
        parking.forEach({ idPrefix: options.id }, ({ messageId }) => prefixes.add(messageId!), reading),
      );
      const id = prefixes.resolve(kind === 'looks');
      for (const whole of kind === 'looks' ? [] : id)
        if (!options.id.includes(whole))
          terminal.note(`--id selects ${quote(whole)}, by the start of its id.`);
      return await work({ ...open, selection: { ...given, id } });
    } finally {
      stopListening();
    }
  });
}

function readerOptions(context: CommandContext<SelectionOptions>, plan: Plan): ReaderOptions {
  const warned = new Set<string>();
  const warn = (reason: string): void => {
    if (!warned.has(reason)) context.terminal.note(styled('yellow', 'warning: '), reason);
    warned.add(reason);
  };
  // Only warn if the API fails: WARREN_MANAGEMENT_URL may be set for other commands, and this user may lack access.
  const readPolicies = async (): Promise<PolicyMatcher | undefined> => {
    try {
      const api = context.managementApi(plan);
      if (!api) return undefined;
      const [policies, inventory] = await Promise.all([api.policies(), api.inventory()]);
      return new PolicyMatcher(policies, inventory.policies);
    } catch (error) {
      warn(`Could not read the policies. ${errorMessage(error)}`);
      return undefined;
    }
  };
  let policies: Promise<PolicyMatcher | undefined> | undefined;
  return { inPlace: context.options.inPlace, warn, policies: () => (policies ??= readPolicies()) };
}
