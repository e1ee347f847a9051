import { cp, mkdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { repositoryRoot, scratchFolder, succeed } from '../../support/processes.js';

const MAIN = `
import { NestFactory } from '@nestjs/core';
import { RabbitClient, RabbitConsumers } from 'nestjs-warren';
import { AppModule } from './app.module';

async function main() {
  const app = await NestFactory.createApplicationContext(AppModule, { logger: ['error'] });
  await app.get(RabbitClient).publish('events', 'order.placed', 'bundled');
  const payload = await new Promise((resolve) => void app.get(RabbitConsumers).subscribe('orders', resolve));
  await app.close();
  console.log('handled:', payload);
}
void main();
`;

/**
 * Sets an installed Nest 11 app up with `warren init`, and bundles it with the manual's webpack configuration. Returns a
 * folder that has only the build's output.
 */
export async function buildWithWebpack(app: string) {
  const write = (path: string, text: string) => writeFile(join(app, path), text);
  const run = (...command: string[]) => succeed(['npx', '--no', '--', ...command], app);
  const manual = await readFile(join(repositoryRoot, 'docs/nest.md'), 'utf8');
  await write('webpack.config.js', /```js\n(\/\/ webpack\.config\.js\n.*?)```/s.exec(manual)![1]!);
  await write(
    'nest-cli.json',
    JSON.stringify({ sourceRoot: 'src', compilerOptions: { deleteOutDir: true } }),
  );
  const compilerOptions = { rootDir: 'src', skipLibCheck: true, types: ['node'] };
  await write(
    'tsconfig.build.json',
    JSON.stringify({ extends: './tsconfig.json', compilerOptions, files: ['src/main.ts'] }),
  );
  await mkdir(join(app, 'src'));
  await write('src/main.ts', MAIN);

  const { file, code } = JSON.parse(/^\{$.*^\}$/ms.exec(await run('warren', 'init', '--json'))![0]);
  await write('src/app.module.ts', code);
  await write(file, (await readFile(join(app, file), 'utf8')).replace(/^ {2}# /gm, '  '));
  await run('nest', 'build', '--webpack');

  const server = await scratchFolder();
  await cp(join(app, 'dist'), server, { recursive: true });
  return server;
}
