import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { addAsset } from '../../../src/cli/init/assets.js';
import { appendToJsonArray } from '../../../src/cli/init/json-edit.js';
import { configTemplate } from '../../../src/cli/init/templates.js';
import { load } from '../config/load-helpers.js';

const ASSET = { include: 'rabbit.yaml', watchAssets: true };

describe('appendToJsonArray', () => {
  it.each([
    ['{}', '{"a": { "b": [1] }}'],
    ['{ "x": 1.0 }\n', '{ "x": 1.0, "a": { "b": [1] } }\n'],
    ['{"a":null}', '{"a":{ "b": [1] }}'],
    ['{"a":{"b":[]},"a":{"b":["x"]}}', '{"a":{"b":[]},"a":{"b":["x", 1]}}'],
    ['{\n  "a": {\n    "x": true\n  }\n}\n', '{\n  "a": {\n    "x": true,\n    "b": [1]\n  }\n}\n'],
    [
      '\uFEFF{\r\n\t"a": { "b": [\r\n\t\t{ "c": "#" }\r\n\t] }\r\n}',
      '\uFEFF{\r\n\t"a": { "b": [\r\n\t\t{ "c": "#" },\r\n\t\t1\r\n\t] }\r\n}',
    ],
  ])('keeps the formatting of %j', (before, after) => {
    expect(appendToJsonArray(before, ['a', 'b'], [1])).toBe(after);
  });

  it('only inserts text, and changes no other value', () => {
    const values = fc.jsonValue({ maxDepth: 2, stringUnit: 'binary' });
    const others = fc.dictionary(fc.string({ unit: 'binary', minLength: 2 }), values, { maxKeys: 3 });
    const space = fc.constantFrom('', '  ', '\t');
    const property = fc.property(others, others, fc.array(values), space, (outer, inner, items, indent) => {
      const json = (b: unknown[]) => JSON.stringify({ ...outer, a: { b, ...inner } }, undefined, indent);
      const before = json(items);

      const after = appendToJsonArray(before, ['a', 'b'], [ASSET]);

      expect(JSON.parse(after)).toEqual(JSON.parse(json([...items, ASSET])));
      const at = before.split('').findIndex((unit, index) => unit !== after[index]);
      expect(after.endsWith(before.slice(at))).toBe(true);
    });
    fc.assert(property, { seed: 1, numRuns: 100 });
  });
});

describe('addAsset', () => {
  function add(json: object, project?: string) {
    const file = {
      path: 'nest-cli.json',
      text: JSON.stringify(json),
      settings: { sourceRoot: 'src', ...json },
    };
    const { sourceRoot, text } = addAsset(file, project);
    return { sourceRoot, json: JSON.parse(text) };
  }
  const assets = (...list: unknown[]) => ({ compilerOptions: { assets: list } });

  it.each(['rabbit.yaml', './rabbit.yaml', { include: 'rabbit.yaml', watchAssets: false }])(
    'adds nothing beside %j',
    (asset) => expect(add(assets(asset)).json).toEqual(assets(asset)),
  );

  it('adds the file if it is copied only to another folder', () => {
    const elsewhere = { include: 'rabbit.yaml', outDir: 'out' };
    expect(add(assets(elsewhere)).json).toEqual(assets(elsewhere, ASSET));
  });

  describe('in a monorepo', () => {
    const shop = { sourceRoot: 'apps/shop/src', ...assets('*.html') };
    const billing = { sourceRoot: 'apps/billing/src' };
    const monorepo = { sourceRoot: shop.sourceRoot, ...assets('*.proto'), projects: { shop, billing } };

    it('changes both lists that the default app is built with', () => {
      expect(add(monorepo).json).toEqual({
        ...monorepo,
        ...assets('*.proto', ASSET),
        projects: { shop: { ...shop, ...assets('*.html', ASSET) }, billing },
      });
    });

    it('keeps the assets that a project inherited', () => {
      expect(add(monorepo, 'billing')).toEqual({
        sourceRoot: billing.sourceRoot,
        json: { ...monorepo, projects: { shop, billing: { ...billing, ...assets('*.proto', ASSET) } } },
      });
    });

    it('lists the projects after a wrong name', () => {
      expect(() => add(monorepo, 'constructor')).toThrow('Choose one of "shop", "billing"');
    });
  });
});

it('writes a configuration that declares nothing until its examples are uncommented', () => {
  const template = configTemplate('schema.json');
  const options = { env: { RABBITMQ_URL: 'amqp://unused.invalid' } };

  expect(load(template, options)).toMatchObject({ exchanges: [], queues: [] });
  expect(load(template.replace(/^ {2}# /gm, '  '), options).queues).toMatchObject([
    { key: 'orders', type: 'quorum', bindings: [{ routingKey: 'order.*' }] },
  ]);
});
