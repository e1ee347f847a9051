import { existsSync } from 'node:fs';
import { InvalidArgumentError, Option } from 'commander';
import ms from 'ms';
import { describeAddress, quote } from '../../message/message.js';
import { checkScheduleId, MAX_PAGE } from '../../outbox/schedules/schedule-input.js';
import type { ScheduledMessage } from '../../outbox/schedules/schedules.js';
import { type CommandGroup, ExitCode, type WarrenCommand } from '../command.js';
import type { CommandContext } from '../command-context.js';
import { findDefaultFile } from '../config-files.js';
import { type DatabaseOptions, databaseOptions, withDatabase } from '../database.js';
import { pluralize } from '../format.js';
import { printRecurring, type RecurringSummary, summarizeRecurring } from '../recurring-schedules.js';
import { styled, type Terminal } from '../terminal.js';

const PREVIEW_LENGTH = 160;

const list: WarrenCommand<DatabaseOptions & { prefix?: string; limit: number; after?: string }> = {
  usage: 'list',
  summary: "list the waiting messages, the earliest first, and the file's recurring ones",
  options: [
    new Option('--prefix <text>', 'only messages whose scheduleId starts with this text'),
    new Option('--limit <count>', `at most this many messages, up to ${MAX_PAGE}`)
      .default(100)
      .argParser((text) => {
        if (/^[1-9]\d*$/.test(text) && Number(text) <= MAX_PAGE) return Number(text);
        throw new InvalidArgumentError(`Expected a whole number from 1 to ${MAX_PAGE}.`);
      }),
    new Option('--after <cursor>', 'continue an earlier list after this message'),
    ...databaseOptions(),
  ],
  examples: ['warren schedules list', 'warren schedules list --prefix release: --limit 10 --json'],

  async run(context): Promise<ExitCode> {
    const { terminal, options } = context;
    const { prefix = '', limit, after } = options;
    const recurring = recurringInFile(context).filter(({ key }) => key.startsWith(prefix));
    const waiting = await withDatabase(context, (schedules) => schedules.list({ prefix, limit, after }));
    printRecurring(recurring, terminal);
    for (const message of waiting) printWaiting(message, terminal);
    const more = waiting.length === limit ? ` For more, add --after ${waiting.at(-1)?.cursor}` : '';
    terminal.line(`Listed ${pluralize(waiting.length, 'waiting message')}.${more}`);
    terminal.json({ waiting, recurring });
    return ExitCode.ok;
  },
};

const cancel: WarrenCommand<DatabaseOptions> = {
  usage: 'cancel <scheduleId...>',
  summary: 'cancel waiting messages, so that they are never sent',
  options: databaseOptions(),
  examples: ['warren schedules cancel release:1042', 'warren schedules cancel release:1042 release:1043'],

  async run(context): Promise<ExitCode> {
    const { terminal, args } = context;
    const ids = new Set(args.map(checkScheduleId));
    const result = { cancelled: [] as string[], notWaiting: [] as string[] };
    await withDatabase(context, async (schedules, database) => {
      const hasTables = await schedules.tables.exist();
      for (const id of ids) {
        const isCancelled = hasTables && (await schedules.cancel(database, id));
        (isCancelled ? result.cancelled : result.notWaiting).push(id);
        terminal.line(isCancelled ? `Cancelled ${quote(id)}.` : `No message waits under ${quote(id)}.`);
      }
    });
    terminal.json(result);
    if (result.notWaiting.length === 0) return ExitCode.ok;
    for (const { key } of recurringInFile(context).filter((each) => result.notWaiting.includes(each.key)))
      terminal.note(`${quote(key)} is a recurring message. To stop it, remove it from the file and deploy.`);
    return ExitCode.finding;
  },
};

export const schedules: CommandGroup = {
  usage: 'schedules',
  summary: 'list or cancel the messages that wait in PostgreSQL under a scheduleId',
  commands: [list, cancel],
};

/** The waiting messages need no file, so one that was not asked for may be missing or invalid. */
function recurringInFile(context: CommandContext): RecurringSummary[] {
  const load = (): RecurringSummary[] => summarizeRecurring(context.loadPlan({ offline: true }));
  if (context.options.file !== undefined) return load();
  try {
    return existsSync(findDefaultFile()) ? load() : [];
  } catch {
    context.terminal.note(
      styled('yellow', 'warning: '),
      'Recurring messages are left out. Run warren check.',
    );
    return [];
  }
}

function printWaiting(message: ScheduledMessage, terminal: Terminal): void {
  const { scheduleId, deliverAt, payload, size } = message;
  const wait = deliverAt.getTime() - Date.now();
  const when = wait > 0 ? `in ${ms(wait)}` : `due for ${ms(-wait)}`;
  terminal.line(
    styled('bold', scheduleId),
    `  ${deliverAt.toISOString()} (${when}), to ${describeAddress(message)}`,
  );
  const text =
    payload === undefined || Buffer.isBuffer(payload)
      ? `(${pluralize(size, 'byte')})`
      : JSON.stringify(payload);
  terminal.line(
    '  ',
    styled('dim', text.length > PREVIEW_LENGTH ? `${text.slice(0, PREVIEW_LENGTH)}...` : text),
  );
}
