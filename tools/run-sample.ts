// Runs `npm start`, `npm run demo` and `npm run flash-sale`: builds the sample app while a broker boots, and then runs
// the app against that broker.
import { findRabbitMq } from './broker/installation.js';
import { provideBroker } from './broker/launcher.js';
import { runCommand, exitCodeOf } from './command.js';
import { readSaleOptions } from './flash-sale/options.js';
import { buildSampleApp, sampleApp } from './sample/build.js';
import { FIXED_HEAP, QUICK_PGLITE } from './sample/node-flags.js';
import { spawnWithCleanup } from './cleanup-on-exit.js';

interface Program {
  readonly onRabbitMq: string[];
  readonly inMemory?: string[];
  /** Validates the arguments before the slow build and broker start. Throws if they are invalid. */
  readonly check?: (args: string[]) => unknown;
}

const tool = (path: string): string[] => ['--import', 'tsx', `../tools/${path}`];

const DEMO = [QUICK_PGLITE, ...tool('demo/main.ts')];

const PROGRAMS = {
  serve: {
    onRabbitMq: [QUICK_PGLITE, 'dist/main.js'],
    inMemory: [QUICK_PGLITE, ...tool('sample/serve-in-memory.ts')],
  },
  demo: { onRabbitMq: DEMO, inMemory: DEMO },
  'flash-sale': { onRabbitMq: [...FIXED_HEAP, ...tool('flash-sale/main.ts')], check: readSaleOptions },
} satisfies Record<string, Program>;

const [name, ...args] = process.argv.slice(2);
const program: Program = PROGRAMS[name as keyof typeof PROGRAMS];

/** Returns undefined if no RabbitMQ is available or was requested, and the program can run on a MemoryBroker. */
async function startRabbitMq(): Promise<Awaited<ReturnType<typeof provideBroker>> | undefined> {
  const { RABBITMQ_URL, RABBITMQ_VERSION } = process.env;
  if (program.inMemory && !RABBITMQ_URL && !RABBITMQ_VERSION) {
    try {
      await findRabbitMq();
    } catch (error) {
      console.log((error as Error).message);
      console.log(
        'Until then, this runs on MemoryBroker, in real time: an in-memory broker that stores nothing.',
      );
      return undefined;
    }
  }
  if (!RABBITMQ_URL) console.log('Starting RabbitMQ...');
  return provideBroker();
}

await runCommand(async (stopped) => {
  program.check?.(args);
  const ready = await Promise.race([Promise.all([startRabbitMq(), buildSampleApp()]), stopped]);
  if (typeof ready === 'string') return exitCodeOf(ready);

  const [broker] = ready;
  const script = broker ? program.onRabbitMq : program.inMemory!;
  // With the sample's own tsconfig, `nestjs-warren` is the built package and not an alias of its source.
  const env = { ...process.env, RABBITMQ_URL: broker?.url, TSX_TSCONFIG_PATH: 'tsconfig.build.json' };
  const app = spawnWithCleanup([process.execPath, ...script, ...args], { cwd: sampleApp, env });
  const code = await Promise.race([app.exited, stopped.then((signal) => app.kill(signal))]);
  await broker?.stop();
  return code;
});
