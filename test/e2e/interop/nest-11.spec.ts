import { symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { brokerUrl } from '../../support/index.js';
import { repositoryRoot, scratchFolder, succeed } from '../../support/processes.js';

it('passes the tests of the module and of the transport on Nest 11', { timeout: 280_000 }, async () => {
  const folder = await scratchFolder();
  const nest = ['common', 'core', 'microservices', 'platform-express', 'testing'].map((name) => [
    `@nestjs/${name}`,
    '^11',
  ]);
  // These packages must be loaded only once: the test helpers patch amqplib, and decorators share their metadata.
  const shared = [
    'amqplib',
    'amqp-connection-manager',
    'class-transformer',
    'class-validator',
    'reflect-metadata',
    'rxjs',
  ];
  await writeFile(join(folder, 'package.json'), JSON.stringify({ dependencies: Object.fromEntries(nest) }));
  await succeed(
    ['npm', 'install', '--prefer-offline', '--no-audit', '--ignore-scripts', '--legacy-peer-deps'],
    folder,
  );
  for (const name of shared)
    await symlink(join(repositoryRoot, 'node_modules', name), join(folder, 'node_modules', name));

  const output = await succeed(
    ['npx', 'vitest', 'run', '--config', 'test/e2e/interop/nest-11.config.ts'],
    repositoryRoot,
    {
      NEST_FOLDER: folder,
      RABBITMQ_URL: brokerUrl,
    },
  );

  expect(output).toMatch(/Tests +\d+ passed/);
});
