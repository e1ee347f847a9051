import { Option } from 'commander';
import { stringify } from 'yaml';
import { asyncApiOf, type AsyncApiInfo } from '../../admin/asyncapi.js';
import { Exit, type WarrenCommand } from '../command.js';

export const asyncapi: WarrenCommand<{ title?: string; apiVersion?: string }> = {
  usage: 'asyncapi',
  summary: 'describe the topology as an AsyncAPI 3 document, offline',
  options: [
    new Option('--title <title>', "the document's title"),
    new Option('--api-version <version>', "the document's version"),
  ],
  examples: ['warren asyncapi --title Shop > asyncapi.yaml', 'warren asyncapi --json > asyncapi.json'],

  run(invocation): Exit {
    const { options, terminal } = invocation;
    const info: AsyncApiInfo = { title: options.title, version: options.apiVersion };
    const document = asyncApiOf(invocation.plan({ offline: true }), [], info);
    // In double quotes, what the terminal escapes reads back as it was.
    terminal.document(stringify(document, { defaultStringType: 'QUOTE_DOUBLE', lineWidth: 0 }));
    terminal.json(document);
    return Exit.fine;
  },
};
