import { isUtf8 } from 'node:buffer';
import { InvalidArgumentError, Option } from 'commander';
import ms from 'ms';
import type { ProgressCallback } from '../../admin/admin-client.js';
import type { ReaderOptions } from '../../admin/dead-letters/choose-reader.js';
import type { DeadLetter } from '../../admin/dead-letters/dead-letter.js';
import { ParkingQueue } from '../../admin/dead-letters/parking-queue.js';
import type { DeadLetterSelection } from '../../admin/dead-letters/selection.js';
import { PolicyMatcher } from '../../admin/policy-matcher.js';
import { quote } from '../../message/message.js';
import type { Plan } from '../../topology/plan.js';
import { errorMessage, RabbitError } from '../../util/errors.js';
import { type CommandGroup, ExitCode, type WarrenCommand } from '../command.js';
import type { CommandContext } from '../command-context.js';
import { withBroker } from '../connection.js';
import { pluralize } from '../format.js';
import { managementUrlOption, yesOption } from '../options.js';
import { onStopSignal } from '../stop-signals.js';
import { styled, type Terminal } from '../terminal.js';

const PREVIEW_BYTES = 160;

interface Options extends DeadLetterSelection {
  readonly inPlace?: boolean;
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
      terminal.line(`${describeMessages(listed, parking)}.`);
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
      const limit = await terminal.withProgress('Counting', (onProgress) =>
        open(onProgress).forEach(selection, () => {}),
      );
      if (limit > 0) {
        terminal.note(`This permanently deletes ${describeMessages(limit, open())}.`);
        if (!options.yes) await terminal.confirm('Discard?', 'Cancelled. Nothing was discarded.');
      }
      // Delete only the messages that were counted, not those parked while the confirmation prompt was open.
      const discarded = await terminal.withProgress('Discarding', (onProgress) =>
        open(onProgress).discard({ ...selection, limit }, { onlyRead: true }),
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

type OpenParkingQueue = (onProgress?: ProgressCallback) => ParkingQueue;

async function withParkingQueue(
  context: CommandContext<Options>,
  work: (open: OpenParkingQueue, selection: DeadLetterSelection) => Promise<ExitCode>,
): Promise<ExitCode> {
  const plan = context.loadPlan({ fileOptional: true });
  const { id, match, limit } = context.options;
  const stop = new AbortController();
  const options = { ...readerOptions(context, plan), signal: stop.signal };
  return withBroker(plan, ({ client }) => {
    // The first Ctrl-C or stop signal lets the reader restore the queue's order. A second one kills the process.
    const stopListening = onStopSignal(() => {
      stopListening();
      context.terminal.note("Stopping after the queue's order has been restored.");
      stop.abort(new RabbitError('ABORTED', 'Interrupted.'));
    });
    const open: OpenParkingQueue = (onProgress) =>
      new ParkingQueue(client, plan, context.args[0]!, { ...options, onProgress });
    return work(open, { ...(id && { id }), match, limit }).finally(stopListening);
  });
}

function readerOptions(context: CommandContext<Options>, plan: Plan): ReaderOptions {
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

function describeMessages(count: number, { sourceQueue, name }: ParkingQueue): string {
  return `${pluralize(count, 'message')} from ${quote(sourceQueue)} in ${quote(name)}`;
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
  const body = isUtf8(content) ? preview : `(${pluralize(content.length, 'byte')}, not text)`;
  terminal.line('  ', styled('dim', body));
}

function toJson({ content, ...letter }: DeadLetter): object {
  const bodyEncoding = isUtf8(content) ? 'utf8' : 'base64';
  return { ...letter, body: content.toString(bodyEncoding), bodyEncoding };
}
