// Spring AMQP itself does not run here: these are the properties that its converters and its RabbitTemplate write.
import { deflateSync, gzipSync } from 'node:zlib';
import { expect, it } from 'vitest';
import { observe, unique } from '../../support/index.js';
import { EXPIRED, startCoupons } from './coupon-app.js';

const spring = { deliveryMode: 2, priority: 0, contentEncoding: 'UTF-8' };
const jackson = { ...spring, contentType: 'application/json', headers: { __TypeId__: 'com.shop.Coupon' } };
const string = { ...spring, contentType: 'text/plain' };
const json = Buffer.from('{"note":"café"}');

it("decodes the output of each of Spring's converters and compressors", async () => {
  const { payloads, received } = await startCoupons();
  const broker = await observe();
  const messages = [
    [json, jackson, { note: 'café' }],
    [gzipSync(json), { ...jackson, contentEncoding: 'gzip, UTF-8' }, { note: 'café' }],
    [gzipSync(json), { ...jackson, contentEncoding: 'gzip:UTF-8' }, { note: 'café' }],
    [deflateSync(json), { ...jackson, contentEncoding: 'deflate, UTF-8' }, { note: 'café' }],
    [Buffer.from('优惠券'), string, '优惠券'],
    [Buffer.from('café', 'latin1'), { ...string, contentEncoding: 'ISO-8859-1' }, 'café'],
    [Buffer.from([1, 2]), { contentType: 'application/octet-stream' }, Buffer.from([1, 2])],
  ] as const;

  for (const [body, properties] of messages)
    await broker.publish(unique('shop'), 'coupon.used', body, properties);

  await expect.poll(payloads).toEqual(messages.map(([, , payload]) => payload));
  expect(received[0]!.ctx.headers.__TypeId__).toBe('com.shop.Coupon');
});

it('parks each body that cannot be decoded, once, with its bytes and a reason, and goes on', async () => {
  const { payloads } = await startCoupons();
  const broker = await observe();
  const serialized = { contentType: 'application/x-java-serialized-object' };
  const messages = [
    [Buffer.from('aced0005', 'hex'), serialized, 'no codec for "application/x-java-serialized-object"'],
    [json.subarray(0, 9), jackson, 'not JSON'],
    [Buffer.from('bare text'), {}, 'set contentType: text/plain'],
    [Buffer.from('café', 'latin1'), string, 'utf-8'],
    [gzipSync(json).subarray(0, 15), { ...jackson, contentEncoding: 'gzip, UTF-8' }, 'damaged'],
    [json, { ...jackson, contentEncoding: 'zip, UTF-8' }, '"zip"'],
  ] as const;

  for (const [body, properties] of messages) await broker.send(unique('events'), body, properties);
  await broker.send(unique('events'), json, jackson);

  await expect.poll(payloads).toEqual([{ note: 'café' }]);
  for (const [body, properties, cause] of messages) {
    const parked = await broker.take(unique('events.dlq'));
    expect(parked.content).toEqual(body);
    expect(parked.properties).toMatchObject(properties);
    expect(parked.headers['x-warren-reason']).toBe('undecodable');
    expect(parked.headers['x-exception-message']).toContain(cause);
  }
  expect(await broker.count(unique('events.dlq'))).toBe(0);
});

it('answers at exchange/key, correlated by messageId, in the format of the request', async () => {
  await startCoupons();
  const broker = await observe();
  const ask = async (body: unknown, properties: object) => {
    const replyTo = `${unique('shop')}/their.reply`;
    await broker.send(unique('checks'), body, { ...properties, replyTo, messageId: 'm-1' });
    return broker.take(unique('theirs'));
  };

  const text = await ask(Buffer.from('abc'), string);
  const value = await ask({ code: 'A' }, { ...jackson, correlationId: 'c-1' });
  const error = await ask({ code: 'old' }, jackson);

  expect(text).toMatchObject({
    text: 'ABC',
    properties: { contentType: 'text/plain', correlationId: 'm-1' },
  });
  expect(value).toMatchObject({
    json: { valid: 'A' },
    properties: { contentType: 'application/json', correlationId: 'c-1' },
  });
  expect([error.json, error.headers]).toEqual([{ error: EXPIRED }, { 'x-warren-error': true }]);
});

it("publishes messages that Spring's converters can read", async () => {
  const { rabbit } = await startCoupons();

  await rabbit.send('theirs', { note: 'café' }, { headers: jackson.headers });
  await rabbit.send('theirs', '优惠券', { contentType: 'text/plain' });

  expect(await (await observe()).takeMany(unique('theirs'), 2)).toMatchObject([
    { content: json, properties: { contentType: 'application/json', headers: jackson.headers } },
    { text: '优惠券', properties: { contentType: 'text/plain' } },
  ]);
});

it("reads a listener's reply, and fails at once on an exception that it has serialized", async () => {
  const { rabbit } = await startCoupons();
  const broker = await observe();
  const answeredWith = async (body: Buffer, properties: object) => {
    const outcome = rabbit.request('', 'theirs', {}).catch((error) => error);
    const { replyTo, correlationId } = (await broker.take(unique('theirs'))).properties;
    await broker.send(replyTo, body, { ...properties, correlationId });
    return outcome;
  };

  expect(await answeredWith(json, jackson)).toEqual({ note: 'café' });
  expect(await answeredWith(Buffer.from('done'), string)).toBe('done');
  expect(
    await answeredWith(Buffer.from('aced0005', 'hex'), {
      contentType: 'application/x-java-serialized-object',
    }),
  ).toMatchObject({ code: 'INVALID_REPLY' });
});
