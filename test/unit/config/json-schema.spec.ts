import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Ajv } from 'ajv';
import { format, resolveConfig } from 'prettier';
import { describe, expect, it } from 'vitest';
import { parse } from 'yaml';
import { jsonSchema } from '../../../tools/json-schema.js';

const root = join(import.meta.dirname, '../../..');

describe('schema.json', () => {
  const fits = new Ajv({ allowUnionTypes: true }).compile(jsonSchema());

  it("is what the loader's schema gives", async () => {
    const filepath = join(root, 'schema.json');
    const text = await format(JSON.stringify(jsonSchema()), { ...(await resolveConfig(filepath)), filepath });
    await expect(text).toMatchFileSnapshot(filepath);
  });

  it.each([
    readFileSync(join(root, 'sample-app/rabbit.yaml'), 'utf8'),
    'queues:\n  a:\n  b: { prefetch: "${PREFETCH}", retry: false, deadLetter: false, messageTtl: 500 }',
    'connection: { host: h, password: 1234, tls: { ca: ca.pem }, urls: [a, b] }\nx-shared: { a: 1 }',
    'queues: { a: { bindings: [{ exchange: e, routingKey: [a, 5] }, { exchange: h, headers: { a: 1 } }] } }',
  ])('accepts what the loader does (%#)', (text) => {
    expect(fits(parse(text)) || fits.errors).toBe(true);
  });

  it.each([
    'queus: {}',
    'queues: { a: { prefech: 5 } }',
    'queues: { a: { prefetch: 0 } }',
    'queues: { a: { type: lazy } }',
    'queues: { a: { retry: true } }',
    'queues: { a: { bindings: [{ routingKey: k }] } }',
    'exchanges: { e: { durable: perhaps } }',
  ])('refuses %s', (text) => {
    expect(fits(parse(text))).toBe(false);
  });
});
