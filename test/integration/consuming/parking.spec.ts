import { once } from 'node:events';
import { gzipSync } from 'node:zlib';
import { PermanentError, type RabbitContext } from 'nestjs-warren';
import { throwError } from 'rxjs';
import * as v from 'valibot';
import { expect, it, vi } from 'vitest';
import { z } from 'zod';
import { unique } from '../../support/index.js';
import { fail, startJobs } from './jobs-app.js';

it.each(['classic', 'quorum'] as const)(
  'runs a handler that always throws exactly its attempts, and leaves one parked copy (%s)',
  async (type) => {
    const { consumers, broker, takeParked, eventsOf, logs, expectLeft } = await startJobs({
      type,
      retry: { delays: ['30ms', '110ms'] },
    });
    const attempts: number[] = [];
    await consumers.subscribe('jobs', (_, ctx) => (attempts.push(ctx.attempt), fail()));
    const bytes = gzipSync('{ "card":  "4242", "total": 1.50 }');
    const properties = { messageId: 'm-1', type: 'order', appId: 'shop', contentEncoding: 'gzip' };
    const sentAt = Date.now();

    await broker.publish(unique('events'), 'order.paid', bytes, {
      ...properties,
      expiration: 60_000,
      headers: { tenant: 'eu' },
    });

    const parked = await takeParked();
    expect(parked.content).toEqual(bytes);
    expect(parked.properties).toMatchObject({ ...properties, deliveryMode: 2, expiration: undefined });
    const { 'x-delivery-count': _, ...headers } = parked.headers;
    expect(headers).toEqual({
      tenant: 'eu',
      'x-exception-message': 'The database is down',
      'x-exception-type': 'Error',
      'x-exception-stacktrace': expect.stringMatching(/^Error: The database is down\n {4}at fail /),
      'x-original-exchange': unique('events'),
      'x-original-routingKey': 'order.paid',
      'x-warren-queue': unique('jobs'),
      'x-warren-attempts': 3,
      'x-warren-reason': 'exhausted',
      'x-warren-failed-at': expect.any(String),
    });
    expect(Date.parse(headers['x-warren-failed-at'])).toBeGreaterThanOrEqual(sentAt + 140);
    await expectLeft({});
    expect(attempts).toEqual([1, 2, 3]);
    expect(eventsOf('message.retried')).toMatchObject([{ delay: 30 }, { delay: 110 }]);
    expect(eventsOf('message.parked')).toMatchObject([{ queue: 'jobs', messageId: 'm-1', attempts: 3 }]);
    expect(logs.join('\n')).not.toContain('"4242"');
  },
);

it('parks at once on a PermanentError', async () => {
  const { consumers, send, takeParked } = await startJobs();
  class UnknownCoupon extends PermanentError {}
  await consumers.subscribe('jobs', () => Promise.reject(new UnknownCoupon('No such coupon')));

  await send('job');

  expect((await takeParked()).headers).toMatchObject({
    'x-warren-reason': 'permanent',
    'x-warren-attempts': 1,
    'x-exception-message': 'No such coupon',
  });
});

it('parks whatever is thrown, also by an Observable', async () => {
  const { consumers, send, takeParked } = await startJobs({ retry: false });
  const thrown = [undefined, 'text', Object.create(null), new Error('é'.repeat(100_000))];
  await consumers.subscribe('jobs', (index: number) => throwError(() => thrown[index]));

  const messages = [];
  for (const index of thrown.keys()) {
    await send(index);
    messages.push((await takeParked()).headers['x-exception-message']);
  }

  expect(messages).toEqual(['undefined', 'text', 'a value that has no text', `${'é'.repeat(600)}…`]);
});

it('parks each body that cannot be decoded, with its bytes and the reason, and handles the next', async () => {
  const { consumers, broker, send, takeParked, expectLeft } = await startJobs(
    {},
    { config: { limits: { messageBytes: 2048 } } },
  );
  const handler = vi.fn();
  await consumers.subscribe('jobs', (job) => handler(job));
  const large = Buffer.from(JSON.stringify('x'.repeat(5000)));

  for (const [body, properties, reason] of [
    [Buffer.from('{"cut": '), {}, 'not JSON'],
    [Buffer.from([0x22, 0xff, 0x22]), {}, 'not valid'],
    [large, {}, 'more than limits.messageBytes'],
    [gzipSync(large), { contentEncoding: 'gzip' }, 'unpacks to more than limits.messageBytes'],
    [Buffer.from('1'), { contentEncoding: 'gzip' }, 'damaged'],
    [Buffer.from('1'), { contentEncoding: 'rot13' }, 'rot13'],
    [Buffer.from('<a/>'), { contentType: 'application/xml' }, 'no codec for "application/xml"'],
  ] as const) {
    await broker.send(unique('jobs'), body, properties);
    expect(await takeParked()).toMatchObject({
      content: body,
      properties,
      headers: {
        'x-warren-reason': 'undecodable',
        'x-warren-attempts': 1,
        'x-exception-message': expect.stringContaining(reason),
      },
    });
  }
  await send('good', undefined);

  await expect.poll(() => handler.mock.calls).toEqual([['good'], [undefined]]);
  await expectLeft({});
});

it.each([
  ['zod', z.object({ count: z.string().transform(Number) })],
  ['valibot, asynchronous', v.objectAsync({ count: v.pipeAsync(v.string(), v.transform(Number)) })],
])("gives the handler a schema's output, and parks what fails it (%s)", async (_, schema) => {
  const { consumers, send, takeParked, logs } = await startJobs();
  const seen: unknown[] = [];
  await consumers.subscribe('jobs', (job) => seen.push(job), { schema });

  await send({ count: '3' }, { count: 4242_4242_4242 });

  expect((await takeParked()).headers).toMatchObject({
    'x-warren-reason': 'invalid',
    'x-warren-attempts': 1,
    'x-exception-message': expect.stringMatching(/does not fit the schema at count; count: /),
  });
  expect(seen).toEqual([{ count: 3 }]);
  await expect.poll(() => logs.join('\n')).toContain('Parked message');
  expect(logs.join('\n')).not.toContain('424242424242');
});

it('aborts ctx.signal at the timeout, and counts that as a failure', async () => {
  const { consumers, send, takeParked } = await startJobs({ timeout: '50ms', retry: { delays: [0] } });
  const reasons: string[] = [];
  await consumers.subscribe('jobs', async function slow(_, { signal }) {
    await once(signal, 'abort');
    reasons.push(signal.reason.name);
  });

  await send('job');

  expect((await takeParked()).headers).toMatchObject({
    'x-warren-attempts': 2,
    'x-exception-message': 'slow did not finish within the timeout of 50 ms',
  });
  expect(reasons).toEqual(['TimeoutError', 'TimeoutError']);
});

it('parks in a queue that parkIn names', async () => {
  const { consumers, send, broker } = await startJobs({ retry: false, parkIn: unique('graveyard') });
  await consumers.subscribe('jobs', fail);

  await send('job');

  expect((await broker.take(unique('graveyard'))).json).toBe('job');
  expect(await broker.queueExists(unique('jobs.dlq'))).toBe(false);
});

it('parks in another queue by its key, whose handler sees the original address and the failure headers', async () => {
  const { consumers, rabbit } = await startJobs(
    { retry: { delays: [0] }, parkIn: 'failed' },
    { config: { queues: { failed: {} } } },
  );
  const contexts: RabbitContext[] = [];
  await consumers.subscribe('jobs', fail);
  await consumers.subscribe('failed', (_, ctx) => contexts.push(ctx), { routingKey: 'order.*' });

  await rabbit.publish('events', 'order.paid', 1);

  await expect
    .poll(() => contexts)
    .toMatchObject([{ attempt: 1, routingKey: 'order.paid', headers: { 'x-warren-attempts': 2 } }]);
});

it('gives a parked copy that someone moves back all of its attempts again', async () => {
  const { consumers, send, broker, takeParked } = await startJobs({ retry: { delays: [0] } });
  const attempts: number[] = [];
  await consumers.subscribe('jobs', (_, ctx) => (attempts.push(ctx.attempt), fail()));
  await send('job');
  const { content, properties } = await takeParked();

  await broker.send(unique('jobs'), content, properties);

  await takeParked();
  expect(attempts).toEqual([1, 2, 1, 2]);
});
