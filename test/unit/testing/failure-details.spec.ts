import { Logger } from '@nestjs/common';
import type { QueueConfig } from 'nestjs-warren';
import { MemoryBroker } from 'nestjs-warren/testing';
import { expect, it, onTestFinished } from 'vitest';
import { appOn } from '../../support/memory-app.js';

class OutOfStock extends Error {}

/** Parks one message whose handler throws `thrown`. */
async function park(thrown: unknown, jobs: QueueConfig = {}, payload: unknown = 7) {
  const broker = new MemoryBroker();
  const app = await appOn(broker, { queues: { jobs: { retry: false, ...jobs } } });
  const logs: string[] = [];
  const record = (line: string) => logs.push(line);
  Logger.overrideLogger({ log: record, warn: record, error: record });
  onTestFinished(() => Logger.overrideLogger(false));
  const subscription = await app.consumers.subscribe('jobs', () => Promise.reject(thrown));
  await app.rabbit.send('jobs', payload, { contentType: 'application/json' });
  await broker.idle();
  return {
    ...app,
    broker,
    subscription,
    log: logs.join('\n'),
    headers: broker.messages('jobs.dlq')[0]!.headers,
  };
}

function queryStock() {
  return new TypeError('connection refused', { cause: 'port 5432' });
}

it('writes the class, the causes and the stack to the parked copy and the log', async () => {
  const { headers, log, admin } = await park(new OutOfStock('cannot reserve', { cause: queryStock() }));

  const causes = 'caused by TypeError: connection refused; caused by port 5432';
  expect(headers).toMatchObject({
    'x-exception-type': 'OutOfStock',
    'x-exception-message': `cannot reserve; ${causes}`,
    'x-exception-stacktrace': expect.stringMatching(
      /^OutOfStock: cannot reserve\n {4}at .*\nCaused by: TypeError: connection refused\n {4}at queryStock .*\nCaused by: port 5432$/s,
    ),
  });
  expect(log).toContain(`OutOfStock: cannot reserve; ${causes}, at `);
  expect(await admin.deadLetters('jobs').list({ match: 'connection refused' })).toHaveLength(1);
});

it('leaves the stack out with stackTrace: false', async () => {
  const { headers } = await park(new Error('no', { cause: queryStock() }), { stackTrace: false });

  expect(headers).not.toHaveProperty('x-exception-stacktrace');
  expect(headers['x-exception-message']).toContain('connection refused');
});

it('names the errors of an AggregateError', async () => {
  const { headers } = await park(
    new AggregateError([new RangeError('first'), new Error('second')], 'all failed'),
  );

  expect(headers['x-exception-message']).toBe(
    'all failed; caused by RangeError: first; caused by Error: second',
  );
});

it('bounds long messages and long chains, and keeps a cause behind a long message', async () => {
  let error = queryStock();
  error = new TypeError('x'.repeat(100_000), { cause: error });
  const { headers } = await park(error);
  for (let depth = 0; depth < 10_000; depth++) error = new TypeError(`level ${depth}`, { cause: error });
  const deep = await park(error);

  expect(headers['x-exception-message']).toContain('connection refused');
  expect(headers['x-exception-stacktrace']).toContain('at queryStock');
  for (const each of [headers, deep.headers]) {
    expect(String(each['x-exception-message']).length).toBeLessThanOrEqual(601);
    expect(String(each['x-exception-stacktrace']).length).toBeLessThanOrEqual(4001);
  }
});

it('parks an error that is its own cause, or whose cause throws when read', async () => {
  const circular = new Error('circular');
  circular.cause = circular;
  const hostile = Object.defineProperty(new Error('hostile'), 'cause', { get: () => expect.unreachable() });

  expect((await park(circular)).headers['x-exception-message']).toBe('circular');
  expect((await park(hostile)).headers['x-exception-message']).toBe('hostile');
});

it("keeps the JSON parser's error, which quotes the payload, out of the log", async () => {
  const { log, headers } = await park(undefined, {}, Buffer.from('card 4242'));

  expect(headers['x-warren-reason']).toBe('undecodable');
  expect(log).toContain('Parked');
  expect(log).not.toContain('4242');
});

it('removes the failure headers from a replayed message', async () => {
  const { admin, broker, subscription } = await park(queryStock());
  await subscription.unsubscribe();

  await admin.deadLetters('jobs').replay();

  expect(Object.keys(broker.messages('jobs')[0]!.headers).join()).not.toContain('x-exception');
});
