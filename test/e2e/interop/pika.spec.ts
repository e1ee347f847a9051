import { RabbitAdmin } from 'nestjs-warren';
import { beforeAll, expect, it } from 'vitest';
import { fail, startJobs } from '../../integration/consuming/jobs-app.js';
import { brokerUrl, observe, unique } from '../../support/index.js';
import { scratchFolder, succeed } from '../../support/processes.js';
import { EXPIRED, startCoupons } from './coupon-app.js';
import { findPython } from './python.js';

let python: string;
beforeAll(async () => void (python = await findPython()), 300_000);

async function peer(command: string, queue: string) {
  return JSON.parse(
    await succeed([python, 'peer.py', brokerUrl, command, unique(queue)], import.meta.dirname),
  );
}

it("consumes pika's events, and parks one that is not JSON without changing the types of its headers", async () => {
  const { payloads } = await startCoupons();

  await peer('publish', 'events');

  await expect.poll(payloads).toEqual([{ note: 'café' }, 'café', null]);
  expect(await peer('read-parked', 'events.dlq')).toMatchObject({
    body: "{'not': 'json'}",
    headers: {
      'x-warren-reason': "'undecodable'",
      big: expect.stringMatching(/^1099511627776L?$/),
      bytes: "b'raw'",
      price: "Decimal('2.5')",
      when: expect.stringContaining('datetime(2024, 1, 2, 0, 0'),
      nested: "{'list': [1, 'two', None]}",
    },
  });
});

it('gives pika its typed headers back unchanged after a retry, parking and a replay', async () => {
  const { app, consumers, eventsOf } = await startJobs({ retry: { delays: [0, '20ms'] } });
  const ids: unknown[] = [];
  const subscription = await consumers.subscribe(
    'jobs',
    (_, ctx) => (ids.push(ctx.bigIntHeader('id')), fail()),
  );
  const unchanged = { changed: [], id: '9007199254740993', correlationId: '00fffe80' };

  await peer('publish-typed', 'jobs');

  await expect.poll(() => eventsOf('message.parked')).toHaveLength(1);
  await subscription.unsubscribe();
  expect(ids).toEqual(Array(3).fill(9007199254740993n));
  expect(await peer('read-typed', 'jobs.dlq')).toEqual(unchanged);
  await expect.poll(() => app.get(RabbitAdmin).deadLetters('jobs').replay()).toBe(1);
  expect(await peer('read-typed', 'jobs')).toEqual(unchanged);
});

it("answers pika's requests with values and errors", async () => {
  await startCoupons();

  expect(await peer('call', 'checks')).toEqual(
    expect.arrayContaining([
      expect.objectContaining({ body: { valid: 'A' }, type: 'application/json' }),
      { body: { error: EXPIRED }, type: 'application/json', headers: { 'x-warren-error': true } },
    ]),
  );
});

it('sends immediate and delayed events to pika, and receives values and errors from it', async () => {
  const { rabbit } = await startCoupons();
  const broker = await observe();
  const seen = peer('serve', 'theirs');
  await expect.poll(() => broker.consumers(unique('theirs'))).toBe(1);

  await rabbit.publish('shop', 'their.now', { note: 'café' }, { headers: { tries: 2 } });
  expect(await rabbit.request('', 'theirs', { item: 'tea' })).toEqual({ cents: 250 });
  await expect(rabbit.request('', 'theirs', { item: 'moon' })).rejects.toMatchObject({
    name: 'RpcError',
    code: 'SOLD_OUT',
    message: 'No moon',
  });
  await rabbit.publish('shop', 'their.later', 'later', { delay: 10 });

  const [first, , , last] = await seen;
  expect(first).toMatchObject({ body: { note: 'café' }, type: 'application/json', headers: { tries: 2 } });
  expect(last.body).toBe('later');
});

it('says what to install on a machine that has no way to get pika', async () => {
  const empty = await scratchFolder();
  const machine = { path: empty, cache: empty, isRoot: false, packagedServers: [] };

  await expect(findPython(machine)).rejects.toThrow('apt-get install python3-pika');
});
