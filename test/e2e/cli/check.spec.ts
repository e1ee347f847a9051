import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { workspace } from '../../support/cli-workspace.js';

describe('warren check', () => {
  it.each(['rabbit.yaml', 'application.yml'])('finds nothing wrong with the example %s', async (name) => {
    const { warren } = await workspace(
      readFileSync(join(import.meta.dirname, '../../support/fixtures', name)),
    );
    expect(await warren('check', '--strict')).toMatchObject({ code: 0, stdout: 'ok rabbit.yaml\n' });
  });

  it('lists every error with its line and column, and exits with 1', async () => {
    const { warren } = await workspace('queues:\n  a: { prefech: 1 }\n  b: { messageTtl: soon }\n');
    const { code, json } = await warren('check', '--json');
    expect(code).toBe(1);
    expect(json().errors).toEqual([
      expect.stringMatching(/^rabbit.yaml:2:8 .*did you mean "prefetch"/),
      expect.stringMatching(/^rabbit.yaml:3:\d+ .*not a duration/),
    ]);
  });

  it('fails on a warning only with --strict, and escapes control characters in names', async () => {
    const { warren } = await workspace({ exchanges: { 'a\u202eb': {} } });
    expect(await warren('check')).toMatchObject({
      code: 0,
      stdout: expect.stringContaining('warning exchanges.a\\u202eb: nothing in this file is bound to it'),
    });
    expect((await warren('check', '--strict')).code).toBe(1);
  });

  it('reports an empty file as an error', async () => {
    const { warren } = await workspace('\n');
    expect(await warren('check')).toMatchObject({ code: 1, stdout: 'error rabbit.yaml is empty\n' });
  });

  it('exits with 2 when there is no file that it can read', async () => {
    const { warren } = await workspace();
    expect(await warren('check')).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('rabbit.yaml does not exist'),
    });
    expect(await warren('check', '--file', '.')).toMatchObject({ code: 2, stdout: '' });
  });
});
