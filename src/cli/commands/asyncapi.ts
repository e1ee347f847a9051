import { Option } from 'commander';
import { stringify } from 'yaml';
import { type AsyncApiInfo, buildAsyncApiDocument } from '../../admin/asyncapi.js';
import { child, textOf } from '../../config/config-node.js';
import { Problems } from '../../config/problems.js';
import { readSource } from '../../config/read-source.js';
import { ExitCode, type WarrenCommand } from '../command.js';

export const asyncapi: WarrenCommand<{ title?: string; apiVersion?: string }> = {
  usage: 'asyncapi',
  summary: 'describe the topology as an AsyncAPI 3 document, offline',
  options: [
    new Option('--title <title>', "the document's title"),
    new Option('--api-version <version>', "the document's version"),
  ],
  examples: ['warren asyncapi --title Shop > asyncapi.yaml', 'warren asyncapi --json > asyncapi.json'],

  run(context): ExitCode {
    const { options, terminal } = context;
    const info: AsyncApiInfo = { title: options.title, version: options.apiVersion };
    const plan = context.loadPlan({ offline: true });
    const vhost = plan.settings.connection.nodes[0]?.vhost ?? readVhostFromFile(context.rootFiles);
    if (vhost === undefined) {
      terminal.note(
        'The vhost is unknown, so the document implies "/". To set it, pass --url (no connection is made).',
      );
    }
    const document = buildAsyncApiDocument(plan, [], info, vhost);
    // The CLI prints control characters as `\uNNNN`, which YAML only decodes inside double quotes.
    terminal.document(stringify(document, { defaultStringType: 'QUOTE_DOUBLE', lineWidth: 0 }));
    terminal.json(document);
    return ExitCode.ok;
  },
};

/** Reads the vhost from the file, because the plan has no connection if a variable such as the password is unset. */
function readVhostFromFile(file: readonly string[]): string | undefined {
  const tree = readSource({ file }, 'root', process.env, new Problems());
  return textOf(child(child(tree, 'connection'), 'vhost'));
}
