import { execFile } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { promisify } from 'node:util';
import type { RabbitConfig } from 'nestjs-warren';
import { expect, onTestFinished } from 'vitest';
import { api, type TestVhost } from '../../support/test-vhost.js';

export interface Entry {
  code: string;
  message: string;
  fix?: string;
  command?: string;
}

/** The configuration from the README. */
export const coupons: RabbitConfig = {
  exchanges: { coupons: { type: 'topic' } },
  queues: {
    'coupon.release': {
      type: 'quorum',
      bindings: [{ exchange: 'coupons', routingKey: 'coupon.locked' }],
      retry: { delays: ['1s', '10s', '1m'] },
    },
  },
};

/** Runs `warren doctor --json`, and returns its report with the exit code. */
export async function doctor({ warren }: Pick<TestVhost, 'warren'>, ...args: string[]) {
  const { code, json, stderr } = await warren('doctor', '--json', ...args);
  expect(stderr).toBe('');
  return { code, ...(json() as Record<'findings' | 'notes' | 'unchecked' | 'passed', Entry[]>) };
}

/** Returns the messages of the entries with this code, one per line. */
export function about(entries: Entry[], code: string) {
  return entries.flatMap((entry) => (entry.code === code ? entry.message : [])).join('\n');
}

export function setPolicy(
  { vhost }: TestVhost,
  name: string,
  pattern: string,
  definition: object,
  more = {},
) {
  return api('PUT', `policies/${vhost}/${name}`, { pattern, definition, ...more });
}

/** Parses a suggested rabbitmqctl command with a real shell, and applies it through the management API. */
export async function applyFix({ command }: Entry) {
  const script = `rabbitmqctl() { printf '%s\\0' "$@"; }; ${command}`;
  const { stdout } = await promisify(execFile)('sh', ['-c', script]);
  const [action, , vhostName, ...rest] = stdout.split('\0');
  const vhost = encodeURIComponent(vhostName!);
  if (action === 'set_vhost_limits') {
    return api('PUT', `vhost-limits/${vhost}/max-queues`, { value: JSON.parse(rest[0]!)['max-queues'] });
  }
  const [, applyTo, , priority, name, pattern, definition] = rest;
  const kind = action === 'set_policy' ? 'policies' : 'operator-policies';
  return api('PUT', `${kind}/${vhost}/${encodeURIComponent(name!)}`, {
    pattern,
    definition: JSON.parse(definition!),
    priority: Number(priority),
    'apply-to': applyTo,
  });
}

/** Creates a user for this test. Returns the CLI options that log in as that user. */
export async function asUser({ vhost, url }: TestVhost, permissions: object) {
  const user = `test-${randomBytes(5).toString('hex')}`;
  await api('PUT', `users/${user}`, { password: 'secret', tags: 'management' });
  onTestFinished(() => api('DELETE', `users/${user}`));
  await api('PUT', `permissions/${vhost}/${user}`, permissions);
  return ['--url', Object.assign(new URL(url), { username: user, password: 'secret' }).href];
}

export async function brokerVersion(): Promise<string> {
  return (await api('GET', 'overview')).rabbitmq_version;
}
