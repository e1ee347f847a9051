import { RpcError } from 'nestjs-warren';
import { lastValueFrom, of, toArray } from 'rxjs';
import { describe, expect, it } from 'vitest';
import { deferred } from '../../../src/util/async.js';
import { observe, unique } from '../../support/index.js';
import { failureOf, serve, startCaller, untilAborted } from './rpc-app.js';

/** A third-party caller, with a reply queue of its own. */
async function plainCaller() {
  const broker = await observe();
  const replyTo = unique('replies');
  await (await broker.channel()).assertQueue(replyTo);
  return {
    broker,
    ask: (body: unknown, options: Parameters<typeof broker.send>[2] = {}) =>
      broker.send(unique('calls'), body, { replyTo, correlationId: 'c1', ...options }),
    reply: () => broker.take(replyTo),
  };
}

/** A third-party server: takes the next request, and gives a way to answer it. */
async function nextRequest(broker: Awaited<ReturnType<typeof observe>>) {
  const request = await broker.take(unique('calls'));
  const { replyTo, correlationId } = request.properties;
  const answer = (body: unknown, headers = {}) => broker.send(replyTo, body, { correlationId, headers });
  return { request, answer };
}

const NOTHING = Buffer.alloc(0);

describe('to a third-party server', () => {
  it('a request is plain, transient, and carries its deadline', async () => {
    const { rabbit } = await startCaller();
    const before = Date.now();
    const call = rabbit.request('', 'calls', { id: 7 }, { timeout: '30s' });

    const { request, answer } = await nextRequest(await observe());

    expect(request.text).toBe('{"id":7}');
    expect(request.properties).toMatchObject({
      contentType: 'application/json',
      deliveryMode: 1,
      replyTo: expect.stringMatching(/^amq\.rabbitmq\.reply-to\./),
    });
    expect(request.headers).toEqual({ 'x-warren-timeout': 30_000, 'x-warren-deadline': expect.any(Number) });
    expect(request.headers['x-warren-deadline']).toBeGreaterThanOrEqual(before + 30_000);
    expect(request.headers['x-warren-deadline']).toBeLessThanOrEqual(Date.now() + 30_000);
    expect(Number(request.properties.expiration)).toBeLessThanOrEqual(30_000);
    await answer({ valid: true });
    expect(await call).toEqual({ valid: true });
  });

  it.each([
    [{ error: { code: 'NO', message: 'Not now', details: [1] } }, { code: 'NO', details: [1] }],
    ['not the shape of an error', { code: 'INTERNAL' }],
    [Buffer.from('<html>'), { code: 'INVALID_REPLY' }],
  ])('an error reply of %j fails the call with %j', async (body, expected) => {
    const { rabbit } = await startCaller();
    const call = failureOf(rabbit.request('', 'calls', 1));

    await (await nextRequest(await observe())).answer(body, { 'x-warren-error': true });

    expect(await call).toBeInstanceOf(RpcError);
    expect(await call).toMatchObject(expected);
  });

  it('a stream skips repeated items, fails at a gap, and takes a plain reply as its only item', async () => {
    const { rabbit } = await startCaller();
    const broker = await observe();
    const streamOf = async (...replies: [unknown, object?][]) => {
      const items = lastValueFrom(rabbit.stream('', 'calls', 1).pipe(toArray())).catch((error) => error.code);
      const { request, answer } = await nextRequest(broker);
      expect(request.headers['x-warren-stream']).toBe(true);
      for (const reply of replies) await answer(...reply);
      return items;
    };
    const at = (sequence: number) => ({ 'x-warren-sequence': sequence });

    expect(
      await streamOf(['a', at(0)], ['a', at(0)], ['b', at(1)], [NOTHING, { 'x-warren-end': true }]),
    ).toEqual(['a', 'b']);
    expect(await streamOf(['a', at(0)], ['c', at(2)])).toBe('RPC_INTERRUPTED');
    expect(await streamOf(['only'])).toEqual(['only']);
  });
});

describe('to a third-party caller', () => {
  it('a reply is the plain payload, an error has its header, and a stream is numbered', async () => {
    await serve((kind) =>
      kind === 'fail' ? Promise.reject(new RpcError('NO', 'Not now', [1])) : of('a', 'b'),
    );
    const { ask, reply } = await plainCaller();

    await ask('once');
    expect(await reply()).toMatchObject({
      text: '"b"',
      properties: { correlationId: 'c1', contentType: 'application/json' },
    });

    await ask('fail');
    expect(await reply()).toMatchObject({
      text: '{"error":{"code":"NO","message":"Not now","details":[1]}}',
      headers: { 'x-warren-error': true },
    });

    await ask('many', { headers: { 'x-warren-stream': true } });
    expect([await reply(), await reply(), await reply()].map(({ text, headers }) => [text, headers])).toEqual(
      [
        ['"a"', { 'x-warren-sequence': 0 }],
        ['"b"', { 'x-warren-sequence': 1 }],
        ['', { 'x-warren-sequence': 2, 'x-warren-end': true }],
      ],
    );
  });

  it('text is answered in text, at exchange/key, with the messageId when there is no correlationId', async () => {
    await serve((name) => `Hello, ${name}`);
    const { broker, ask, reply } = await plainCaller();
    const channel = await broker.channel();
    await channel.assertExchange(unique('answers'), 'direct');
    await channel.bindQueue(unique('replies'), unique('answers'), 'mine');

    await ask(Buffer.from('Ada'), {
      contentType: 'text/plain',
      replyTo: `${unique('answers')}/mine`,
      correlationId: undefined,
      messageId: 'm1',
    });

    expect(await reply()).toMatchObject({
      text: 'Hello, Ada',
      properties: { correlationId: 'm1', contentType: 'text/plain' },
    });
  });

  it('there is no second reply when middleware throws after the first', async () => {
    const { logs } = await serve((payload) => payload, {
      config: { queues: { calls: { concurrency: 1 } } },
      middleware: { consume: [(_, next) => next().then(() => Promise.reject(new Error('Too late')))] },
    });
    const { ask, reply } = await plainCaller();

    await ask(1);
    await ask(2);

    expect([(await reply()).json, (await reply()).json]).toEqual([1, 2]);
    expect(logs).toContainEqual(expect.stringContaining('Too late'));
  });

  it('a replyTo that matches no queue disturbs no other request', async () => {
    const { rabbit } = await serve((payload) => payload);
    const { ask } = await plainCaller();

    await ask(1, { replyTo: `${unique('nowhere')}/key` });
    await ask(2, { replyTo: unique('nobody') });

    expect(await rabbit.request('', 'calls', 3)).toBe(3);
  });

  it('a request without replyTo is run, and parked if it fails', async () => {
    const seen: unknown[] = [];
    await serve((kind) => (seen.push(kind), kind === 'bad' ? Promise.reject(new Error('No good')) : 1));
    const { broker, ask } = await plainCaller();

    await ask('good', { replyTo: undefined });
    await ask('bad', { replyTo: undefined });

    expect(await broker.take(unique('calls.dlq'))).toMatchObject({
      json: 'bad',
      headers: { 'x-exception-message': 'No good' },
    });
    expect(seen).toEqual(['good', 'bad']);
  });
});

describe("the caller's deadline", () => {
  it('keeps a request from running once it has passed, in the queue or behind another', async () => {
    const release = deferred();
    const seen: unknown[] = [];
    const { rabbit, logs } = await serve((name) => (seen.push(name), release.promise), {
      config: { queues: { calls: { concurrency: 1 } } },
    });
    const { ask } = await plainCaller();
    const first = rabbit.request('', 'calls', 'first', { timeout: '1m' });
    await expect.poll(() => seen).toEqual(['first']);

    await ask('old', { headers: { 'x-warren-timeout': 60_000, 'x-warren-deadline': Date.now() - 1 } });
    const error = await failureOf(rabbit.request('', 'calls', 'impatient', { timeout: 200 }));
    const failedAt = Date.now();
    await expect.poll(Date.now).toBeGreaterThan(failedAt + 2);
    release.resolve();
    await first;
    await rabbit.request('', 'calls', 'last');

    expect(error.code).toBe('RPC_TIMEOUT');
    expect(seen).toEqual(['first', 'last']);
    expect(logs).toContainEqual(expect.stringContaining("past its caller's deadline"));
  });

  it('fires ctx.signal, and the abort is not sent as an error that could overtake the timeout', async () => {
    const reasons: unknown[] = [];
    await serve(
      (kind, { signal }) =>
        kind === 'quick' ? 'next' : untilAborted(signal).finally(() => reasons.push(signal.reason)),
      { config: { queues: { calls: { concurrency: 1 } } } },
    );
    const { ask, reply } = await plainCaller();
    const startedAt = performance.now();

    await ask('slow', { headers: { 'x-warren-timeout': 500 } });
    await ask('quick');

    expect((await reply()).json).toBe('next');
    expect(performance.now() - startedAt).toBeGreaterThan(490);
    expect(reasons).toMatchObject([{ name: 'TimeoutError' }]);
  });
});
