import { isUtf8 } from 'node:buffer';
import { InvalidArgumentError, Option } from 'commander';
import ms from 'ms';
import type { DeadLetter } from '../../admin/dead-letters/dead-letter.js';
import type { DeadLetterSelection } from '../../admin/dead-letters/selection.js';
import { PolicyMatcher } from '../../admin/policy-matcher.js';
import { ManagementApi } from '../../admin/management-api.js';
import { ParkingQueue, type ProgressCallback } from '../../admin/dead-letters/parking-queue.js';
import type { ReaderOptions } from '../../admin/dead-letters/choose-reader.js';
import { errorMessage, RabbitError } from '../../util/errors.js';
import { quote } from '../../message/message.js';
import type { Plan } from '../../topology/plan.js';
import { type CommandGroup, ExitCode, type WarrenCommand } from '../command.js';
import { withBroker } from '../connection.js';
import type { CommandContext } from '../command-context.js';
import { managementUrlOption, yesOption } from '../options.js';
import { styled, type Terminal } from '../terminal.js';
import { pluralize } from '../format.js';

const PREVIEW_BYTES = 160;

const STOP_SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;

interface Options extends DeadLetterSelection {
  readonly inPlace?: boolean;
  readonly managementUrl?: string;
}

const list: WarrenCommand<Options & { stack?: boolean }> = {
  usage: 'list <queue>',
  summary: "list a queue's parked messages, oldest first, without removing them",
  options: [...commonOptions(), new Option('--stack', "show each error's stack trace")],
  examples: ['warren dlq list orders', 'warren dlq list orders --match ECONNREFUSED --limit 10 --json'],

  run: (context) =>
    withParkingQueue(context, async (open, selection) => {
      const { terminal, options } = context;
      const parking = open();
      const listed = await terminal.jsonArray((add) =>
        parking.forEach(selection, (letter) => {
          printDeadLetter(letter, terminal, options.stack);
          add(() => toJson(letter));
        }),
      );
      terminal.line(
        `${pluralize(listed, 'message')} from ${quote(parking.sourceQueue)} in ${quote(parking.name)}.`,
      );
      return ExitCode.ok;
    }),
};

const replay: WarrenCommand<Options> = {
  usage: 'replay <queue>',
  summary: 'send parked messages back to their queue, with their attempts reset',
  options: commonOptions(),
  examples: ['warren dlq replay orders', 'warren dlq replay orders --id 4f1c9a --id 77b0e2'],

  run: (context) =>
    withParkingQueue(context, async (open, selection) => {
      const { terminal } = context;
      const replayed = await terminal.withProgress('Replaying', (onProgress) =>
        open(onProgress).replay(selection),
      );
      terminal.line(`Replayed ${pluralize(replayed, 'message')} to ${quote(open().sourceQueue)}.`);
      terminal.json({ replayed });
      return ExitCode.ok;
    }),
};

const discard: WarrenCommand<Options & { yes?: boolean }> = {
  usage: 'discard <queue>',
  summary: 'permanently delete parked messages',
  options: [...commonOptions(), yesOption()],
  examples: ['warren dlq discard orders --id 4f1c9a', 'warren dlq discard orders --match "test order" --yes'],

  run: (context) =>
    withParkingQueue(context, async (open, selection) => {
      const { terminal, options } = context;
      const { sourceQueue: source, name } = open();
      const limit = await terminal.withProgress('Counting', (onProgress) =>
        open(onProgress).forEach(selection, () => {}),
      );
      if (limit > 0) {
        terminal.note(
          `This permanently deletes ${pluralize(limit, 'message')} from ${quote(source)} in ${quote(name)}.`,
        );
        if (!options.yes && !(await terminal.confirm('Discard?')))
          throw new Error('Cancelled. Nothing was discarded.');
      }
      // Delete only the messages that were counted, not those parked while the confirmation prompt was open.
      const discarded = await terminal.withProgress('Discarding', (onProgress) =>
        open(onProgress).discardRead({ ...selection, limit }),
      );
      terminal.line(`Discarded ${pluralize(discarded, 'message')}.`);
      terminal.json({ discarded });
      return ExitCode.ok;
    }),
};

export const dlq: CommandGroup = {
  usage: 'dlq',
  summary: "list, replay or discard a queue's parked (dead-lettered) messages",
  commands: [list, replay, discard],
};

function commonOptions(): Option[] {
  return [
    new Option('--id <messageId>', 'only this message; can be repeated').argParser(
      (id, ids: string[] | undefined) => [...(ids ?? []), id],
    ),
    new Option('--match <text>', 'only messages whose reason, error, routing key or body contains this text'),
    new Option('--limit <count>', 'at most this many messages, oldest first').argParser((text) => {
      if (/^\d{1,15}$/.test(text)) return Number(text);
      throw new InvalidArgumentError('Expected a whole number.');
    }),
    new Option(
      '--in-place',
      "requeue a quorum queue's messages instead of copying them; this counts toward its delivery limit",
    ),
    managementUrlOption('to check for a delivery limit before reading a quorum queue in place'),
  ];
}

async function withParkingQueue(
  context: CommandContext<Options>,
  work: (
    open: (onProgress?: ProgressCallback) => ParkingQueue,
    selection: DeadLetterSelection,
  ) => Promise<ExitCode>,
): Promise<ExitCode> {
  const plan = context.loadPlan({ fileOptional: true });
  const [queue = ''] = context.args;
  const { id, match, limit } = context.options;
  const readOptions = readerOptions(context, plan);
  return withBroker(plan, ({ client }) =>
    withStopSignal(context.terminal, (signal) =>
      work((onProgress) => new ParkingQueue(client, plan, queue, onProgress, { ...readOptions, signal }), {
        ...(id && { id }),
        match,
        limit,
      }),
    ),
  );
}

function readerOptions({ options, terminal }: CommandContext<Options>, { settings }: Plan): ReaderOptions {
  const { inPlace, managementUrl } = options;
  const warned = new Set<string>();
  const warn = (reason: string): void => {
    if (!warned.has(reason)) terminal.note(styled('yellow', 'warning: '), reason);
    warned.add(reason);
  };
  // Only warn if the API fails: WARREN_MANAGEMENT_URL may be set for other commands, and this user may lack access.
  const readPolicies = async (url: string): Promise<PolicyMatcher | undefined> => {
    try {
      const api = new ManagementApi(url, settings.connection);
      const [policies, inventory] = await Promise.all([api.policies(), api.inventory()]);
      return new PolicyMatcher(policies, inventory.policies);
    } catch (error) {
      warn(`Could not read the policies. ${errorMessage(error)}`);
      return undefined;
    }
  };
  if (managementUrl === undefined) return { inPlace, warn };
  let policies: Promise<PolicyMatcher | undefined> | undefined;
  return { inPlace, warn, policies: () => (policies ??= readPolicies(managementUrl)) };
}

/** The first Ctrl-C or stop signal lets the reader restore the queue's order. A second one kills the process. */
async function withStopSignal<T>(terminal: Terminal, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const interrupted = new AbortController();
  const stopListening = (): void => STOP_SIGNALS.forEach((name) => process.off(name, interrupt));
  const interrupt = (): void => {
    stopListening();
    terminal.note("Stopping after the queue's order has been restored.");
    interrupted.abort(new RabbitError('ABORTED', 'Interrupted.'));
  };
  for (const name of STOP_SIGNALS) process.on(name, interrupt);
  return work(interrupted.signal).finally(stopListening);
}

function printDeadLetter(letter: DeadLetter, terminal: Terminal, withStack = false): void {
  const { messageId, reason, attempts, failedAt, routingKey, error, errorType, stackTrace, content } = letter;
  const facts = [
    attempts === undefined ? [] : pluralize(attempts, 'attempt'),
    failedAt ? `${ms(Math.max(Date.now() - failedAt.getTime(), 0))} ago` : [],
    `key ${quote(routingKey)}`,
  ].flat();
  const cause = styled('yellow', reason ?? 'no reason given');
  terminal.line(styled('bold', messageId ?? '(no id)'), '  ', cause, `, ${facts.join(', ')}`);
  const prefix = errorType === undefined || errorType === 'Error' ? '' : `${errorType}: `;
  const errorLines =
    withStack && stackTrace ? stackTrace.split('\n') : error === undefined ? [] : [prefix + error];
  for (const line of errorLines) terminal.line('  ', line);
  const preview = content.toString('utf8', 0, PREVIEW_BYTES) + (content.length > PREVIEW_BYTES ? '...' : '');
  terminal.line(
    '  ',
    styled('dim', isUtf8(content) ? preview : `(${pluralize(content.length, 'byte')}, not text)`),
  );
}

function toJson({ content, ...letter }: DeadLetter): object {
  const bodyEncoding = isUtf8(content) ? 'utf8' : 'base64';
  return { ...letter, body: content.toString(bodyEncoding), bodyEncoding };
}
