import { Option } from 'commander';
import { MAX_FILE_BYTES } from '../../config/text-file.js';
import { ExitCode, type WarrenCommand } from '../command.js';
import { DefinitionsConverter } from '../import/definitions-converter.js';
import { readDefinitionsFile } from '../import/definitions-file.js';
import { toYaml } from '../import/yaml-output.js';
import { styled } from '../terminal.js';

export const importDefinitions: WarrenCommand<{ vhost?: string }> = {
  usage: 'import <definitions.json>',
  summary: 'generate a configuration file from a RabbitMQ definitions export, offline',
  options: [new Option('--vhost <name>', 'the vhost to import, if the export has several')],
  examples: ['warren import definitions.json > rabbit.yaml', 'warren import cluster.json --vhost shop'],

  run({ args, options, terminal }): ExitCode {
    const definitions = readDefinitionsFile(args[0]!, options.vhost);
    const converter = new DefinitionsConverter(definitions.inventory);
    const leftOut = [...definitions.leftOut, ...converter.leftOut];
    const yaml = toYaml(converter.config);
    terminal.document(yaml);
    terminal.json({ yaml, leftOut });
    for (const what of leftOut) terminal.note(styled('yellow', 'left out '), what);
    if (Buffer.byteLength(yaml) <= MAX_FILE_BYTES) return ExitCode.ok;
    terminal.note(styled('red', 'too long '), 'to load as one file. Split it among feature modules.');
    return ExitCode.finding;
  },
};
