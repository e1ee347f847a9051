import { describe, expect, it } from 'vitest';
import { workspace } from '../../support/cli-workspace.js';

describe('warren', () => {
  it('prints its help and its version', async () => {
    const { warren } = await workspace();

    expect(await warren('--help')).toMatchObject({ code: 0, stdout: expect.stringContaining('Exit codes') });
    for (const command of [[], ['dlq'], ['dlq', 'list']]) {
      expect((await warren(...command, '--help')).stdout).toMatch(/Examples:.*warren dlq list orders/s);
    }
    expect((await warren('--version')).stdout).toMatch(/^\d+\.\d+\.\d+/);
  });

  it('fails with 2 on a mistyped option, hiding its password and escaping its control characters', async () => {
    const { warren } = await workspace();

    const { code, stderr, json } = await warren('--ulr=amqp://user:s3cret@127.0.0.1:1/\u001b[2J', '--json');

    expect(code).toBe(2);
    expect(stderr).toContain("unknown option '--ulr=amqp://...@127.0.0.1:1/\\u001b[2J'");
    expect(json().error.code).toBe('USAGE');
    expect(json().error.message).not.toContain('s3cret');
  });
});
