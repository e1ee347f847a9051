import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { repositoryRoot, succeed } from '../../support/processes.js';

/** The API is CommonJS under Node, so whichever way it is loaded, it is in the cache of `require`. */
const SCRIPT = `
  import { createRequire } from 'node:module';
  const { cache } = createRequire(import.meta.url);
  const isLoaded = () => Object.keys(cache).some((file) => file.includes('@opentelemetry'));
  for (const entry of process.argv.slice(1)) await import('./src/' + entry + '/index.ts');
  const before = isLoaded();
  await import('./src/otel/index.ts');
  console.log(JSON.stringify({ before, after: isLoaded() }));
`;

it('is loaded by no other entry point, and is an optional peer', async () => {
  const manifest = JSON.parse(await readFile(join(repositoryRoot, 'package.json'), 'utf8'));
  const others = Object.keys(manifest.exports).filter((entry) => !/otel|\.json$/.test(entry));

  const output = await succeed(
    ['node', '--import', 'tsx', '--input-type=module', '--eval', SCRIPT, ...others],
    repositoryRoot,
  );

  expect(others).toContain('.');
  expect(output).toContain('{"before":false,"after":true}');
  expect(manifest.peerDependenciesMeta['@opentelemetry/api']).toEqual({ optional: true });
});
