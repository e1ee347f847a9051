import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, it } from 'vitest';
import { save } from './load-helpers.js';

const levels = (first: string, next: (previous: number) => string): string =>
  [`a0: ${first}`, ...Array.from({ length: 25 }, (_, i) => `a${i + 1}: ${next(i)}`)].join('\n');

const oversized: [yaml: string, cause: string][] = [
  [`#${'a'.repeat(1024 * 1024)}`, 'limit of 1 MiB'],
  [`a: ${'['.repeat(500_000)}`, 'more than 32 deep'],
  ['- '.repeat(400_000), 'more than 32 deep'],
  [`a: [${'1,'.repeat(300_000)}]`, 'more than 400000 YAML tokens'],
  [']'.repeat(390_000), 'YAML does not expect this'],
  ['---\n'.repeat(101), 'more than 100 documents'],
  [levels('&a0 [x]', (i) => `&a${i + 1} [*a${i}, *a${i}, *a${i}]`), 'more than 100000 values'],
  [levels('&a0 {}', (i) => `&a${i + 1} { <<: [*a${i}, *a${i}, *a${i}] }`), 'more than 100000 values'],
  [`a: &a ${'x'.repeat(500_000)}\nb: [${'*a,'.repeat(100)}]`, 'more than 8 MiB'],
  ['a: &a [*a]', 'inside its own anchor'],
  [`connection:\n  host: ${'${A:-'.repeat(100_000)}${'}'.repeat(100_000)}`, 'more than 8 MiB'],
  [`${levels('x', (i) => `\${a${i}}\${a${i}}\${a${i}}`)}\nrabbitmq.host: \${a25}`, 'variables more than'],
  [`rabbitmq.addresses: ${'a'.repeat(400_000)}@b,${'c,'.repeat(200_000)}`, 'more than 100 addresses'],
];

it('refuses files past each limit within a heap of 256 MiB', async () => {
  const files = oversized.map(([yaml], index) => save(yaml, `${index}.yaml`));
  const script = join(import.meta.dirname, 'print-problems.ts');
  const { stdout } = await promisify(execFile)(
    process.execPath,
    ['--max-old-space-size=256', '--import', 'tsx', script, ...files],
    { timeout: 55_000 },
  );
  expect(JSON.parse(stdout)).toEqual(
    oversized.map(([, cause]) => expect.stringMatching(`^INVALID_CONFIG .*\n.*${cause}`)),
  );
});
