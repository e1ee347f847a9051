import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { compile } from '../../support/compile.js';

it('compiles what fits a contract, and nothing that does not', () => {
  const text = readFileSync(join(import.meta.dirname, 'contracts.types.ts'), 'utf8');
  const problems = compile({ 'contracts.ts': text, 'control.ts': 'export const n: number = "";' });
  expect(problems).toEqual([expect.stringContaining('control.ts(1,14)')]);
});
