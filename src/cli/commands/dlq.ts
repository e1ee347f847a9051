import { Option } from 'commander';
import { readOverview } from '../../admin/dead-letters/overview.js';
import { countOrThrow } from '../../admin/dead-letters/run-result.js';
import type { FailureGroups, RunResult } from '../../admin/dead-letters/triage.js';
import { quote } from '../../message/message.js';
import { ignore } from '../../util/async.js';
import { RabbitError } from '../../util/errors.js';
import { type CommandGroup, ExitCode, type WarrenCommand } from '../command.js';
import type { CommandContext } from '../command-context.js';
import { withBroker } from '../connection.js';
import { readBodyFile, writeBodyFile } from '../dlq/body-file.js';
import { dryRunOption, type SelectionOptions, selectionOptions } from '../dlq/options.js';
import {
  describeMessages,
  printDeadLetter,
  printDetail,
  printGroups,
  printOverview,
  toJson,
  warnIfPartial,
} from '../dlq/output.js';
import { type OpenParkingQueue, withParkingQueue } from '../dlq/with-parking-queue.js';
import { pluralize } from '../format.js';
import { yesOption } from '../options.js';
import { styled, type Terminal } from '../terminal.js';

/** `list` remembers this many ids, to show the fingerprint of a message that repeats one. */
const MAX_REMEMBERED_IDS = 50_000;

interface ReplayOptions extends SelectionOptions {
  readonly dryRun?: boolean;
  readonly body?: string;
  readonly contentType?: string;
}

const overview: WarrenCommand = {
  usage: 'overview',
  summary: 'count the parked messages of every queue; this is the default',
  isDefault: true,
  examples: ['warren dlq', 'warren dlq --json'],

  async run(context): Promise<ExitCode> {
    const plan = context.loadPlan();
    const rows = await withBroker(plan, ({ client }) => readOverview(client, plan));
    printOverview(rows, context.terminal);
    context.terminal.json(rows);
    return ExitCode.ok;
  },
};

const groups: WarrenCommand<SelectionOptions> = {
  usage: 'groups <queue>',
  summary: "group a queue's parked messages by reason and error",
  options: selectionOptions(),
  examples: ['warren dlq groups orders', 'warren dlq groups orders --header tenant=acme --json'],

  run: (context) =>
    withParkingQueue(context, 'looks', async (open) => {
      const { terminal } = context;
      const { count, result } = await showGroups(open, terminal);
      terminal.line(
        `${describeMessages(count, open.parking)}, in ${pluralize(result.groups.length, 'group')}.`,
      );
      terminal.json(result.groups);
      return ExitCode.ok;
    }),
};

const list: WarrenCommand<SelectionOptions & { stack?: boolean }> = {
  usage: 'list <queue>',
  summary: "list a queue's parked messages, oldest first, without removing them",
  options: [...selectionOptions(), new Option('--stack', "show each error's stack trace")],
  examples: ['warren dlq list orders', 'warren dlq list orders --match ECONNREFUSED --limit 10 --json'],

  run: (context) =>
    withParkingQueue(context, 'looks', async ({ parking, selection, read }) => {
      const { terminal, options } = context;
      const seenIds = new Set<string | undefined>([undefined, '']);
      const listed = await terminal.jsonArray((add) =>
        read(undefined, (reading) =>
          parking.forEach(
            selection,
            (letter) => {
              if (options.json) return add(() => toJson(letter));
              printDeadLetter(letter, terminal, {
                stack: options.stack,
                fingerprint: seenIds.has(letter.messageId),
              });
              if (seenIds.size < MAX_REMEMBERED_IDS) seenIds.add(letter.messageId);
            },
            reading,
          ),
        ),
      );
      terminal.line(`${describeMessages(listed.count, parking)}.`);
      warnIfPartial(listed, selection.limit, terminal);
      return ExitCode.ok;
    }),
};

const show: WarrenCommand<SelectionOptions & { saveBody?: string }> = {
  usage: 'show <queue>',
  summary: 'show the oldest selected message, with its headers, stack trace and body',
  options: [
    ...selectionOptions(),
    new Option('--save-body <file>', 'write the body to a new file, to edit it'),
  ],
  examples: [
    'warren dlq show orders --id 4f1c9a',
    'warren dlq show orders --id 4f1c9a --save-body order.json',
  ],

  run: (context) =>
    withParkingQueue(context, 'looks', async ({ parking, selection, read }) => {
      const { terminal, options } = context;
      const detail = await read('Reading', (reading) => parking.find(selection, reading));
      if (!detail) throw new RabbitError('REFUSED', `No message in ${quote(parking.name)} matches.`);
      if (options.saveBody !== undefined) writeBodyFile(options.saveBody, detail.text ?? detail.content);
      printDetail(detail, terminal);
      const { text: _, payload: __, preview: ___, ...letter } = detail;
      if (options.json) terminal.json(toJson(letter));
      return ExitCode.ok;
    }),
};

const replay: WarrenCommand<ReplayOptions> = {
  usage: 'replay <queue>',
  summary: 'send parked messages back to their queue, with their attempts reset',
  options: [
    ...selectionOptions(),
    dryRunOption(),
    new Option('--body <file>', 'replay one message with this body instead, under a new id'),
    new Option('--content-type <type>', "the content type of --body; default: the original's"),
  ],
  examples: [
    'warren dlq replay orders',
    'warren dlq replay orders --group 5d0c7e21ab --dry-run',
    'warren dlq replay orders --id 4f1c9a --body order.json',
  ],

  run(context): Promise<ExitCode> {
    const { terminal, options } = context;
    if (options.body !== undefined) return replayEdited(context, options.body);
    if (options.contentType !== undefined)
      throw new RabbitError('INVALID_CONFIG', '--content-type needs --body.');
    return withParkingQueue(context, 'changes', async (open) => {
      const { parking, selection, read } = open;
      if (options.dryRun) return showDryRun('replay', open, terminal);
      const result = await read('Replaying', (reading) => parking.run('replay', selection, reading));
      const replayed = countOf('Replayed', result);
      terminal.line(`Replayed ${pluralize(replayed, 'message')} to ${quote(parking.sourceQueue)}.`);
      terminal.json({ replayed });
      warnIfPartial(result, selection.limit, terminal);
      return ExitCode.ok;
    });
  },
};

const discard: WarrenCommand<SelectionOptions & { yes?: boolean; dryRun?: boolean }> = {
  usage: 'discard <queue>',
  summary: 'permanently delete parked messages',
  options: [...selectionOptions(), dryRunOption(), yesOption()],
  examples: ['warren dlq discard orders --id 4f1c9a', 'warren dlq discard orders --match "test order" --yes'],

  run: (context) =>
    withParkingQueue(context, context.options.yes ? 'deletes unasked' : 'changes', async (open) => {
      const { terminal, options } = context;
      const { parking, selection, read } = open;
      if (options.dryRun) return showDryRun('discard', open, terminal);
      const { count: limit } = await read('Counting', (reading) =>
        parking.forEach(selection, ignore, reading),
      );
      if (limit > 0) {
        terminal.note(`This permanently deletes ${describeMessages(limit, parking)}.`);
        if (!options.yes) await terminal.confirm('Discard?', 'Cancelled. Nothing was discarded.');
      }
      // Delete only the messages that were counted, not those parked while the confirmation prompt was open.
      const result = await read('Discarding', (reading) =>
        parking.run('discard', { ...selection, limit }, { ...reading, onlyRead: true }),
      );
      const discarded = countOf('Discarded', result);
      terminal.line(`Discarded ${pluralize(discarded, 'message')}.`);
      terminal.json({ discarded });
      return ExitCode.ok;
    }),
};

export const dlq: CommandGroup = {
  usage: 'dlq',
  summary: 'count, group, list, edit, replay or discard parked (dead-lettered) messages',
  commands: [list, overview, groups, show, replay, discard],
};

function replayEdited(context: CommandContext<ReplayOptions>, file: string): Promise<ExitCode> {
  const { terminal, options } = context;
  const { id = [], fingerprint = [], contentType, dryRun } = options;
  if (id.length > 1 || fingerprint.length > 1 || id.length + fingerprint.length === 0)
    throw new RabbitError(
      'INVALID_CONFIG',
      '--body replaces the body of one message. Name it with one --id or --fingerprint.',
    );
  const body = readBodyFile(file);
  return withParkingQueue(context, 'changes', async ({ parking, selection, read }) => {
    const result = await read('Reading', (reading) =>
      parking.editAndReplay(selection, { body, contentType }, { ...reading, dryRun }),
    );
    terminal.line(
      `${dryRun ? 'Would replay' : 'Replayed'} the edited message to ${quote(parking.sourceQueue)} ` +
        `as ${quote(result.messageId)}, with key ${quote(result.routingKey)}.`,
    );
    terminal.line(
      "This command does not know the handler's schema. A body that does not fit it is parked again.",
    );
    terminal.json({ ...(dryRun ? { replayed: 0, selected: 1 } : { replayed: 1 }), ...result });
    return ExitCode.ok;
  });
}

async function showGroups(
  { parking, selection, signal, read }: OpenParkingQueue,
  terminal: Terminal,
): Promise<{ count: number; result: FailureGroups }> {
  const result = await read('Reading', (reading) => parking.groups(selection, reading));
  printGroups(result, terminal);
  if (signal.aborted) {
    throw new RabbitError(
      'ABORTED',
      `Interrupted after ${result.read} of ${pluralize(result.total, 'message')}.`,
    );
  }
  warnIfPartial(result, selection.limit, terminal);
  if (result.ungrouped > 0) {
    const text = `There are too many groups to show. Not shown: ${pluralize(result.ungrouped, 'message')}.`;
    terminal.note(styled('yellow', 'warning: '), text);
  }
  return { count: result.groups.reduce((sum, { count }) => sum + count, result.ungrouped), result };
}

async function showDryRun(
  action: 'replay' | 'discard',
  open: OpenParkingQueue,
  terminal: Terminal,
): Promise<ExitCode> {
  const { count, result } = await showGroups(open, terminal);
  terminal.line(`Would ${action} ${describeMessages(count, open.parking)}. Nothing was changed.`);
  terminal.json({ [`${action}ed`]: 0, dryRun: true, selected: count, groups: result.groups });
  return ExitCode.ok;
}

/** Throws for a run that was stopped or failed, with the number of messages that were done by then. */
function countOf(verb: string, result: RunResult): number {
  if (result.outcome !== 'stopped') return countOrThrow(verb, result);
  const done = `${verb} ${pluralize(result.count, 'message')}`;
  throw new RabbitError('ABORTED', `Interrupted. ${done}; the others are still parked.`);
}
