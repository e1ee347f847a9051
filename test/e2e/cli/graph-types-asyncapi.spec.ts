import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Parser } from '@asyncapi/parser';
import { describe, expect, it } from 'vitest';
import { compile } from '../../support/compile.js';
import { workspace } from '../../support/cli-workspace.js';

const read = (path: string) => readFileSync(join(import.meta.dirname, '../../..', path), 'utf8');

const ODD = '"] --> x<b>`{a}`%%#\\N&amp;\u202e*/';
const oddNames = {
  exchanges: { [ODD]: {}, byHeaders: { type: 'headers' } },
  queues: {
    [ODD]: { bindings: [{ exchange: ODD, routingKey: ODD }] },
    a_b: { bindings: [{ exchange: 'byHeaders', headers: { $ref: 'missing.yaml' } }] },
    'a/b': {},
  },
};

describe('warren graph', () => {
  it("draws the README's diagram from the sample app", async () => {
    const { warren } = await workspace(read('sample-app/rabbit.yaml'));
    const { stdout } = await warren('graph');
    expect(stdout).toMatch(/==>\|"after 15s/);
    expect(read('README.md')).toContain(`\`\`\`mermaid\n${stdout}\`\`\``);
  });

  it('draws alternate exchanges and dead letters in DOT', async () => {
    const { warren } = await workspace({
      exchanges: { a: { alternateExchange: 'b' }, b: { type: 'fanout' } },
      queues: { q: { type: 'quorum', bindings: [{ exchange: 'b' }] } },
    });
    expect((await warren('graph', '--format', 'dot')).stdout).toMatchInlineSnapshot(`
      "digraph topology {
        rankdir=LR;
        n0 [shape=hexagon, label="a\\ntopic exchange"];
        n1 [shape=hexagon, label="b\\nfanout exchange"];
        n2 [shape=box, label="q\\nquorum queue"];
        n3 [shape=box, label="q.dlq\\nparking queue"];
        n1 -> n2 [style=solid, label=""];
        n0 -> n1 [style=dotted, label="unroutable"];
        n2 -> n3 [style=dashed, label="dead letters"];
      }
      "
    `);
  });

  it.each([
    ['mermaid', '"#34;#93; --#62; x#60;b#62;#96;#123;a#125;#96;#37;#37;#35;#92;N#38;amp#59;#8238;#42;/'],
    ['dot', '"&#34;] --> x<b>`{a}`%%#\\\\N&#38;amp;&#8238;*/'],
  ])('keeps names and keys as text in %s', async (format, escaped) => {
    const { warren } = await workspace(oddNames);
    expect((await warren('graph', '--format', format)).stdout.split(escaped)).toHaveLength(4);
  });
});

describe('warren types', () => {
  it('makes a misspelt key fail to compile, and no other', async () => {
    const { warren } = await workspace({ exchanges: { events: {} }, queues: { orders: {}, [ODD]: {} } });
    const usage = `
      import { defineMessage, RabbitClient, RabbitConsumers, RpcHandler, Subscribe } from 'nestjs-warren';
      declare const [rabbit, consumers]: [RabbitClient, RabbitConsumers];
      rabbit.publish('events', 'any.key', 1);
      rabbit.request('', 'orders', 1);
      rabbit.send(${JSON.stringify(ODD)}, 1);
      Subscribe('orders');
      ${[
        "rabbit.publish('evnts', 'any.key', 1)",
        "rabbit.publishBatch([{ exchange: 'evnts', routingKey: 'k', payload: 1 }])",
        "rabbit.request('orders', 'any.key', 1)",
        "rabbit.send('ordrs', 1)",
        "rabbit.transaction((tx) => tx.send('ordrs', 1))",
        "consumers.pause('ordrs')",
        "Subscribe('ordrs')",
        "RpcHandler('events')",
        "defineMessage({ exchange: 'evnts', routingKey: 'k' })",
      ]
        .map((wrong) => `// @ts-expect-error\n${wrong};`)
        .join('\n')}`;
    expect(compile({ 'rabbit.d.ts': (await warren('types')).stdout, 'usage.ts': usage })).toEqual([]);
  });
});

describe('warren asyncapi', () => {
  it('writes a document that the official parser accepts, whatever the names', async () => {
    const { warren } = await workspace(oddNames);
    const { document, diagnostics } = await new Parser().parse(
      (await warren('asyncapi', '--title', 'Shop')).stdout,
    );
    expect(diagnostics.filter(({ severity }) => severity === 0)).toEqual([]);
    expect(document!.info().title()).toBe('Shop');
    const described = document!.allChannels().map((channel) => channel.json().bindings.amqp);
    expect(described.map(({ exchange, queue }) => (exchange ?? queue).name)).toEqual([
      ODD,
      'byHeaders',
      ODD,
      'a_b',
      'a/b',
    ]);
  });
});
