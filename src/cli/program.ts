import { realpathSync } from 'node:fs';
import { createRequire } from 'node:module';
import { Command, CommanderError, Option } from 'commander';
import { errorMessage, RabbitError } from '../util/errors.js';
import { type CommandGroup, ExitCode, type WarrenCommand } from './command.js';
import { CommandContext, type SharedOptions } from './command-context.js';
import { commands } from './commands/index.js';
import { featureOption, fileOption } from './config-files.js';
import { envFileOption } from './env-file.js';
import { Terminal } from './terminal.js';

/** Runs `warren` and resolves to its exit code. Never rejects: an error is printed and results in exit code 2. */
export async function runProgram(argv: readonly string[]): Promise<ExitCode> {
  const terminal = new Terminal(argv.includes('--json'));
  let exit: ExitCode = ExitCode.ok;

  const add = (parent: Command, definition: WarrenCommand | CommandGroup): void => {
    const isDefault = 'isDefault' in definition && definition.isDefault;
    const command = parent.command(definition.usage, { isDefault }).description(definition.summary);
    command.addHelpText('after', formatExamples('commands' in definition ? definition.commands : definition));
    if ('commands' in definition) return definition.commands.forEach((inner) => add(command, inner));
    for (const option of [...(definition.options ?? []), ...sharedOptions(definition)])
      command.addOption(option);
    command.action(async () => {
      exit = await definition.run(new CommandContext(command.args, command.opts<SharedOptions>(), terminal));
    });
  };

  try {
    const program = new Command('warren')
      .description('Check, inspect, apply and migrate a RabbitMQ topology, and manage parked messages.')
      .version(packageVersion())
      .addHelpText('after', formatExamples(commands))
      .addHelpText('after', '\nExit codes: 0 success, 1 problems found, 2 the command failed.')
      .configureOutput({ outputError: () => {} })
      .exitOverride();
    for (const definition of commands) add(program, definition);
    await program.parseAsync(argv, { from: 'user' });
    return exit;
  } catch (error) {
    return reportFailure(error, terminal);
  }
}

/** Formats the help's examples: all of them for a single command, or the first of each for a list of commands. */
function formatExamples(what: WarrenCommand | readonly (WarrenCommand | CommandGroup)[]): string {
  const lines =
    'examples' in what
      ? what.examples
      : what.map((each) => ('commands' in each ? each.commands[0]! : each).examples[0]);
  return ['\nExamples:', ...lines].join('\n  ');
}

function sharedOptions({ readsConfiguration = true }: WarrenCommand): Option[] {
  const json = new Option('--json', 'print the result as JSON');
  if (!readsConfiguration) return [json];
  const url = new Option('--url <amqp-url>', "the broker's URL, overriding the file").env('WARREN_URL');
  return [fileOption(), featureOption(), envFileOption(), url, json];
}

function reportFailure(error: unknown, terminal: Terminal): ExitCode {
  if (!(error instanceof CommanderError)) {
    terminal.failure(error instanceof RabbitError ? error.code : 'FAILED', errorMessage(error));
  } else if (error.exitCode === 0) {
    return ExitCode.ok;
  } else if (error.code !== 'commander.help') {
    // Commander's errors repeat the user's input, so remove any credentials from URLs in them.
    const message = error.message.replace(/^error: /, '').replace(/:\/\/.*@/s, '://...@');
    terminal.failure('USAGE', `${message}\nAdd --help for the options and examples.`);
  }
  return ExitCode.failure;
}

/** Resolves package.json from the running script, because the CommonJS build has no `import.meta`. */
function packageVersion(): string {
  const require = createRequire(realpathSync(process.argv[1]!));
  return (require('nestjs-warren/package.json') as { version: string }).version;
}
