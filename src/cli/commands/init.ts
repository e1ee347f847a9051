import { existsSync, statSync, writeFileSync } from 'node:fs';
import { posix } from 'node:path';
import { Option } from 'commander';
import { readTextFile } from '../../config/text-file.js';
import { quote } from '../../message/message.js';
import { errorMessage, RabbitError } from '../../util/errors.js';
import { ExitCode, type WarrenCommand } from '../command.js';
import { DEFAULT_FILE } from '../config-files.js';
import { addAsset } from '../init/assets.js';
import { configTemplate, importTemplate } from '../init/templates.js';
import { readNestCliFile } from '../nest-project.js';
import { styled } from '../terminal.js';

export const init: WarrenCommand<{ project?: string }> = {
  usage: 'init',
  summary: 'add a rabbit.yaml to this Nest project (overwrites nothing)',
  options: [new Option('--project <name>', "the monorepo's app, if it is not the default one")],
  readsConfiguration: false,
  examples: ['warren init', 'warren init --project billing'],

  run({ options, terminal }): ExitCode {
    const nestCli = readNestCliFile();
    if (!nestCli) throw refusal("There is no nest-cli.json here. Run this command in a Nest project's root");
    const { sourceRoot, text } = addAsset(nestCli, options.project);
    const file = posix.join(sourceRoot, DEFAULT_FILE);
    if (!statSync(sourceRoot, { throwIfNoEntry: false })?.isDirectory()) {
      throw refusal(`There is no folder ${quote(sourceRoot)}. Correct sourceRoot in ${nestCli.path}`);
    }
    // With a second file, the app would read one and this command's default would be the other.
    if (options.project === undefined && existsSync(DEFAULT_FILE) && !existsSync(file)) {
      throw refusal(
        `${DEFAULT_FILE} exists, but builds copy only ${file}. Move it there, and run this again`,
      );
    }
    const code = importTemplate(isEsmProject());

    const schemaPath = posix.relative(sourceRoot, 'node_modules/nestjs-warren/schema.json');
    const created = createFile(file, configTemplate(encodeURI(schemaPath)));
    terminal.line(created ? styled('green', 'created ') : styled('dim', 'kept    '), file);
    const updated = text !== nestCli.text;
    if (updated) writeFileSync(nestCli.path, text);
    terminal.line(updated ? styled('green', 'updated ') : styled('dim', 'kept    '), nestCli.path);

    terminal.line();
    terminal.line(`Set RABBITMQ_URL, and add this import to the root module in ${sourceRoot}:`);
    terminal.line();
    terminal.document(code);
    terminal.json({ file, created, updated, code });
    return ExitCode.ok;
  },
};

/** Returns false if the file already exists. */
function createFile(path: string, text: string): boolean {
  try {
    writeFileSync(path, text, { flag: 'wx' });
    return true;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'EEXIST') return false;
    throw error;
  }
}

function isEsmProject(): boolean {
  const read = readTextFile('package.json');
  if ('failure' in read) throw refusal(`package.json ${read.failure}`);
  try {
    return (JSON.parse(read.text) as { type?: unknown }).type === 'module';
  } catch (error) {
    throw refusal(`package.json is not valid JSON: ${errorMessage(error)}`);
  }
}

function refusal(problem: string): RabbitError {
  return new RabbitError('INVALID_CONFIG', `${problem}. Nothing was changed.`);
}
