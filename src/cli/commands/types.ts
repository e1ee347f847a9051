import { Exit, type WarrenCommand } from '../command.js';

export const types: WarrenCommand = {
  usage: 'types',
  summary: "write TypeScript declarations of the file's exchange and queue keys, offline",
  examples: ['warren types > src/rabbit.d.ts'],

  run(invocation): Exit {
    const plan = invocation.plan({ offline: true });
    const keys = { exchanges: [...plan.exchanges.keys()], queues: [...plan.queues.keys()] };
    invocation.terminal.document(
      [
        '// Written by `warren types`. Run it again when the YAML changes.',
        "import 'nestjs-warren';",
        '',
        "declare module 'nestjs-warren' {",
        ...declaration('RabbitExchanges', keys.exchanges),
        ...declaration('RabbitQueues', keys.queues),
        '}',
      ].join('\n'),
    );
    invocation.terminal.json(keys);
    return Exit.fine;
  },
};

function declaration(name: string, keys: readonly string[]): string[] {
  return [`  interface ${name} {`, ...keys.map((key) => `    ${JSON.stringify(key)}: true;`), '  }'];
}
