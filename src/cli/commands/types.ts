import { ExitCode, type WarrenCommand } from '../command.js';

export const types: WarrenCommand = {
  usage: 'types',
  summary: 'generate TypeScript declarations for the exchange and queue keys, offline',
  examples: ['warren types > src/rabbit.d.ts'],

  run(context): ExitCode {
    const plan = context.loadPlan({ offline: true });
    const keys = { exchanges: [...plan.exchanges.keys()], queues: [...plan.queues.keys()] };
    context.terminal.document(
      [
        '// Written by `warren types`. Run it again when the YAML changes.',
        "import 'nestjs-warren';",
        '',
        "declare module 'nestjs-warren' {",
        ...interfaceLines('RabbitExchanges', keys.exchanges),
        ...interfaceLines('RabbitQueues', keys.queues),
        '}',
      ].join('\n'),
    );
    context.terminal.json(keys);
    return ExitCode.ok;
  },
};

function interfaceLines(name: string, keys: readonly string[]): string[] {
  return [`  interface ${name} {`, ...keys.map((key) => `    ${JSON.stringify(key)}: true;`), '  }'];
}
