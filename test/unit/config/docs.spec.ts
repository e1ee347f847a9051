import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { exchangeSchema, queueSchema, rootSchema } from '../../../src/config/schema.js';
import { load, problemsOf } from './load-helpers.js';

const page = readFileSync(join(import.meta.dirname, '../../../docs/configuration.md'), 'utf8');
const blocks = [...page.matchAll(/^```ya?ml\n(.*?)^```\n(?:\n```text\n(.*?)\n```)?/gms)].map(
  ([, yaml = '', error]) => ({ yaml, error }),
);

describe('the configuration reference', () => {
  it.each(blocks.filter(({ error }) => !error))('has an example that loads: %#', ({ yaml }) => {
    expect(load(yaml, { env: { RABBITMQ_URL: 'amqp://broker.test', RABBITMQ_PASSWORD: 'p' } })).not.toEqual(
      load(''),
    );
  });

  it('shows the error that its wrong example gives', () => {
    const wrong = blocks.find(({ error }) => error);
    expect(problemsOf(wrong?.yaml ?? '')).toEqual(wrong?.error?.split('\n').slice(1));
  });

  it('names every key', () => {
    const root = rootSchema.out.shape;
    const sections = [
      rootSchema,
      exchangeSchema,
      queueSchema,
      root.connection.unwrap(),
      root.publish.unwrap(),
      root.limits.unwrap(),
    ];
    const keys = sections.flatMap(({ out }) => Object.keys(out.shape));
    expect(keys.filter((key) => !new RegExp(`[\`.]${key}[\`.]`).test(page))).toEqual([]);
  });
});
