import { Option } from 'commander';
import { readTextFile } from '../../config/text-file.js';
import { RabbitError } from '../../util/errors.js';
import { findWarnings, type Warning } from '../check/topology-warnings.js';
import { ExitCode, type WarrenCommand } from '../command.js';
import type { CommandContext } from '../command-context.js';
import {
  findScheduleWarnings,
  printRecurring,
  type RecurringSummary,
  summarizeRecurring,
} from '../recurring-schedules.js';
import { styled } from '../terminal.js';

export const check: WarrenCommand<{ strict?: boolean }> = {
  usage: 'check',
  summary: 'check the configuration file for errors and likely mistakes, offline',
  options: [new Option('--strict', 'also exit with code 1 on warnings')],
  examples: [
    'warren check',
    'warren check -f rabbit.yaml -f production.yaml --feature orders.yaml --env-file .env --strict',
  ],

  run(context): ExitCode {
    const { allFiles, options, terminal } = context;
    const { errors, warnings, schedules = [] } = checkFile(context);
    for (const error of errors) terminal.line(styled('red', 'error '), error);
    for (const { code, path, message } of warnings) {
      terminal.line(styled('yellow', 'warning '), `${path}: ${message} `, styled('dim', `[${code}]`));
    }
    if (errors.length + warnings.length === 0) terminal.line(styled('green', 'ok '), allFiles.join(', '));
    printRecurring(schedules, terminal);
    terminal.json({ errors, warnings, ...(schedules.length > 0 && { schedules }) });
    return errors.length > 0 || (options.strict && warnings.length > 0) ? ExitCode.finding : ExitCode.ok;
  },
};

function checkFile(context: CommandContext): {
  errors: string[];
  warnings: Warning[];
  schedules?: RecurringSummary[];
} {
  // An unreadable file means that the command could not run (exit code 2), not that it found a problem (exit code 1).
  const [base] = context.allFiles.map((file) => {
    const read = readTextFile(file);
    if ('failure' in read) throw new RabbitError('INVALID_CONFIG', `${file} ${read.failure}.`);
    return { file, text: read.text };
  });
  // An empty base file is an error, because that is what a failed `warren import > rabbit.yaml` leaves behind.
  if (base?.text.trim() === '') return { errors: [`${base.file} is empty`], warnings: [] };
  try {
    const plan = context.loadPlan({ offline: true });
    const warnings = [...findWarnings(plan.routing), ...findScheduleWarnings(plan)];
    return { errors: [], warnings, schedules: summarizeRecurring(plan) };
  } catch (error) {
    if (!(error instanceof RabbitError)) throw error;
    const [, ...problems] = error.message.split('\n');
    return { errors: problems, warnings: [] };
  }
}
