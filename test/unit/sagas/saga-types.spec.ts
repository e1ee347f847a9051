import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { compile } from '../../support/compile.js';

it('compiles the steps that fit their contract and state, and no others', () => {
  const text = readFileSync(join(import.meta.dirname, 'sagas.types.ts'), 'utf8');
  expect(compile({ 'sagas.ts': text })).toEqual([]);
});
