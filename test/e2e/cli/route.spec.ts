import { describe, expect, it } from 'vitest';
import { workspace } from '../../support/cli-workspace.js';

const config = `
exchanges:
  orders: { alternateExchange: rest }
  rest: { type: fanout }
  documents: { type: headers }
queues:
  wait:
    bindings: [{ exchange: orders, routingKey: order.*.placed }]
    messageTtl: 15m
    deadLetter: { exchange: orders, routingKey: order.due }
  due: { type: quorum, bindings: [{ exchange: orders, routingKey: order.due }] }
  strays: { bindings: [{ exchange: rest }], messageTtl: 1d }
  pdf: { bindings: [{ exchange: documents, headers: { format: pdf, pages: 2 } }] }
  eu: { bindings: [{ exchange: documents, headers: { region: eu, format: pdf }, match: any }] }
`;

describe('warren route', () => {
  it('follows a message through expiry and dead-lettering', async () => {
    const { warren } = await workspace(config);
    expect((await warren('route', 'orders', 'order.eu.placed')).stdout).toMatchInlineSnapshot(`
      "exchange orders  published with key "order.eu.placed"
        queue wait  bound with "order.*.placed"
          exchange orders  dead-lettered after 15m, with key "order.due"
            queue due  bound with "order.due"
              the default exchange  dead-lettered if rejected, expired or requeued too often, with key "due.dlq"
                queue due.dlq  by its name
      "
    `);
  });

  it('follows the alternate exchange when no binding matches', async () => {
    const { warren } = await workspace(config);
    expect((await warren('route', 'orders', 'other')).stdout).toMatchInlineSnapshot(`
      "exchange orders  published with key "other"
        exchange rest  the alternate exchange, as no binding matches
          queue strays  bound; dropped after 1d
      "
    `);
  });

  it.each([
    [['format=pdf', 'pages=2'], ['pdf', 'eu'], 0],
    [['format=pdf'], ['eu'], 0],
    [['region=us'], [], 1],
  ])('matches the headers %j', async (headers, queues, code) => {
    const { warren } = await workspace(config);
    const result = await warren(
      'route',
      'documents',
      '',
      '--json',
      ...headers.map((one) => `--header=${one}`),
    );
    expect({ queues: result.json().queues, code: result.code }).toEqual({ queues, code });
  });

  it('ends on a cycle', async () => {
    const { warren } = await workspace({ queues: { a: { deadLetter: { exchange: '', routingKey: 'a' } } } });
    expect((await warren('route', '', 'a')).stdout).toContain('reached already');
  });

  it.each([
    [['nowhere', 'key'], 'has no exchange "nowhere"'],
    [['orders', 'key', '--header', 'format'], 'Expected name=value'],
  ])('refuses %j', async (args, problem) => {
    const { warren } = await workspace(config);
    expect(await warren('route', ...args)).toMatchObject({
      code: 2,
      stderr: expect.stringContaining(problem),
    });
  });
});
