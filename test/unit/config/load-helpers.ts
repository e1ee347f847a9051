import { readFileSync, writeFileSync } from 'node:fs';
import { join, sep } from 'node:path';
import { expect } from 'vitest';
import { Configuration } from '../../../src/config/configuration.js';
import type { QueueSettings, Settings } from '../../../src/config/settings.js';
import { RabbitError } from '../../../src/util/errors.js';
import { temporaryFolder } from '../../../tools/cleanup-on-exit.js';

export const { path: folder } = await temporaryFolder('config');

export function fixture(name: string): string {
  return readFileSync(join(import.meta.dirname, '../../support/fixtures', name), 'utf8');
}

export function save(content: string | Uint8Array, name = 'rabbit.yaml'): string {
  writeFileSync(join(folder, name), content);
  return join(folder, name);
}

interface Options {
  env?: Record<string, string>;
  config?: object;
  connectionOptional?: boolean;
}

/** Loads YAML text. A broker address is required only if the text has connection settings. */
export function load(
  yaml: string | Uint8Array,
  { env = {}, config, connectionOptional }: Options = {},
): Settings {
  connectionOptional ??= !/connection|rabbitmq/.test(String(yaml));
  return Configuration.load({ file: save(yaml), config }, { env, connectionOptional }).settings;
}

export function queuesOf(yaml: string, options?: Options): Record<string, QueueSettings> {
  return Object.fromEntries(load(yaml, options).queues.map((queue) => [queue.key, queue]));
}

export function failureOf(action: () => unknown): RabbitError {
  try {
    action();
  } catch (error) {
    if (!(error instanceof RabbitError)) throw error;
    expect(error.code).toBe('INVALID_CONFIG');
    return error;
  }
  throw new Error('The configuration was accepted');
}

/** The error's lines, one for each problem, without the temporary folder. */
export function linesOf(action: () => unknown): string[] {
  return failureOf(action)
    .message.replaceAll(folder + sep, '')
    .split('\n')
    .slice(1);
}

export function problemsOf(yaml: string | Uint8Array, options?: Options): string[] {
  return linesOf(() => load(yaml, options));
}

export function expectOneProblem(yaml: string | Uint8Array, text: string, options?: Options): void {
  expect(problemsOf(yaml, options)).toEqual([expect.stringContaining(text)]);
}
