// `npm start` and `npm run demo`: builds the sample app while a broker boots, then runs one on the other.
import { join } from 'node:path';
import { provideBroker } from './broker/launcher.js';
import { command, exitCodeOf } from './command.js';
import { tether } from './tether.js';

const root = join(import.meta.dirname, '..');
const sampleApp = join(root, 'sample-app');
const nest = join(root, 'node_modules', '.bin', 'nest');

const program = process.argv[2] === 'demo' ? ['--import', 'tsx', '../tools/demo/main.ts'] : ['dist/main.js'];

async function build(): Promise<void> {
  for (const cwd of [root, sampleApp]) {
    if ((await tether([nest, 'build'], { cwd }).exited) !== 0) throw new Error(`nest build failed in ${cwd}`);
  }
}

await command(async (stopped) => {
  console.log(`Building the sample app${process.env.RABBITMQ_URL ? '' : ' and starting RabbitMQ'}...`);
  const ready = await Promise.race([Promise.all([provideBroker(), build()]), stopped]);
  if (typeof ready === 'string') return exitCodeOf(ready);

  const [broker] = ready;
  // With the sample's own tsconfig, `nestjs-warren` is the built package and not an alias of its source.
  const env = { ...process.env, RABBITMQ_URL: broker.url, TSX_TSCONFIG_PATH: 'tsconfig.build.json' };
  const app = tether([process.execPath, ...program], { cwd: sampleApp, env });
  const code = await Promise.race([app.exited, stopped.then((signal) => app.kill(signal))]);
  await broker.stop();
  return code;
});
