import { Option } from 'commander';
import { readTextFile } from '../../config/text-file.js';
import { RabbitError } from '../../util/errors.js';
import { findWarnings, type Warning } from '../check/topology-warnings.js';
import { ExitCode, type WarrenCommand } from '../command.js';
import type { CommandContext } from '../command-context.js';
import { styled } from '../terminal.js';

export const check: WarrenCommand<{ strict?: boolean }> = {
  usage: 'check',
  summary: 'check the configuration file for errors and likely mistakes, offline',
  options: [new Option('--strict', 'also exit with code 1 on warnings')],
  examples: ['warren check', 'warren check --file config/rabbit.yaml --strict'],

  run(context): ExitCode {
    const { file, options, terminal } = context;
    const { errors, warnings } = checkFile(context);
    for (const error of errors) terminal.line(styled('red', 'error '), error);
    for (const { code, path, message } of warnings) {
      terminal.line(styled('yellow', 'warning '), `${path}: ${message} `, styled('dim', `[${code}]`));
    }
    if (errors.length + warnings.length === 0) terminal.line(styled('green', 'ok '), file);
    terminal.json({ errors, warnings });
    return errors.length > 0 || (options.strict && warnings.length > 0) ? ExitCode.finding : ExitCode.ok;
  },
};

function checkFile(context: CommandContext): { errors: string[]; warnings: Warning[] } {
  // An unreadable file means that the command could not run (exit code 2), not that it found a problem (exit code 1).
  const read = readTextFile(context.file);
  if ('failure' in read) throw new RabbitError('INVALID_CONFIG', `${context.file} ${read.failure}.`);
  // An empty file is an error, because that is what a failed `warren import > rabbit.yaml` leaves behind.
  if (read.text.trim() === '') return { errors: [`${context.file} is empty`], warnings: [] };
  try {
    return { errors: [], warnings: findWarnings(context.loadPlan({ offline: true }).routing) };
  } catch (error) {
    if (!(error instanceof RabbitError)) throw error;
    const [, ...problems] = error.message.split('\n');
    return { errors: problems, warnings: [] };
  }
}
