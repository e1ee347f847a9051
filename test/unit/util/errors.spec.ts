import { readFileSync } from 'node:fs';
import { expect, it, vi } from 'vitest';

const found = (path: string, pattern: RegExp) =>
  Array.from(
    readFileSync(new URL(`../../../${path}`, import.meta.url), 'utf8').matchAll(pattern),
    (match) => match[1],
  );

it('has a row in the manual for each error code, and for no other', () => {
  const codes = found('src/util/errors.ts', /^ {2}\| '([A-Z_]+)'/gm);

  expect(codes).toContain('UNROUTABLE');
  expect(found('docs/errors.md', /^\| `([A-Z_]+)`/gm)).toEqual(codes);
});

it('knows the errors of another copy of the package, as between its ESM and CommonJS builds', async () => {
  const ours = await import('../../../src/util/errors.js');
  vi.resetModules();
  const theirs = await import('../../../src/util/errors.js');
  const errors = [
    new theirs.RabbitError('REFUSED', 'No'),
    new theirs.RpcError('NO', 'No'),
    new theirs.PermanentError('No'),
    new Error('No'),
  ];

  expect(theirs.RpcError).not.toBe(ours.RpcError);
  expect(
    [ours.RabbitError, ours.RpcError, ours.PermanentError].map((kind) =>
      errors.filter((error) => error instanceof kind),
    ),
  ).toEqual([[errors[0]], [errors[1]], [errors[2]]]);
});
