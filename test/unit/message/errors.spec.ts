import { readFileSync } from 'node:fs';
import { expect, it } from 'vitest';

const found = (path: string, pattern: RegExp) =>
  Array.from(
    readFileSync(new URL(`../../../${path}`, import.meta.url), 'utf8').matchAll(pattern),
    (match) => match[1],
  );

it('has a row in the manual for each error code, and for no other', () => {
  const codes = found('src/message/errors.ts', /^ {2}\| '([A-Z_]+)'/gm);

  expect(codes).toContain('UNROUTABLE');
  expect(found('docs/errors.md', /^\| `([A-Z_]+)`/gm)).toEqual(codes);
});
