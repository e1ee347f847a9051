import { MemoryBroker } from 'nestjs-warren/testing';
import { expect, it } from 'vitest';
import { maskVariableParts } from '../../../src/admin/dead-letters/failure-groups.js';
import { PrefetchSize } from '../../../src/admin/readers/prefetch-size.js';
import { withReadLock } from '../../../src/admin/readers/read-lock.js';
import { IdPrefixes } from '../../../src/cli/dlq/id-prefixes.js';
import { RabbitError } from '../../../src/util/errors.js';
import { appOn } from '../../support/memory-app.js';

/** An app whose handler fails with the error in the header `fail`. */
async function failingApp() {
  const broker = new MemoryBroker();
  const app = await appOn(broker, { queues: { jobs: { retry: false }, idle: {}, loose: { parkIn: false } } });
  await app.consumers.subscribe('jobs', (_, { headers }) => {
    throw new Error((headers.fail as string | undefined) ?? 'No', { cause: new RangeError('too far') });
  });
  return { ...app, broker, parked: app.admin.deadLetters('jobs') };
}

it.each([
  ['connect ECONNREFUSED 10.0.0.7:5432', 'connect ECONNREFUSED *'],
  ['No order ABCDEFAB-4e65-48ec-9e56-446789cf2bdb', 'No order *'],
  ['No order-17 for cus_9sK2xQ', 'No order-* for cus_*'],
  ['Trace deadbeef or 12345678 or 9f3a77c2', 'Trace * or * or *'],
  ['Balance -12.50 after 300ms', 'Balance * after *'],
  ['Expired at 2026-01-02T03:04:05.678Z', 'Expired at *'],
  ['Expired on Fri, 02 Jan 2026 03:04:05 GMT', 'Expired on * GMT'],
  ['No user ann.lee@example.com', 'No user *'],
  ['items.3.price: Required', 'items.*.price: Required'],
  ['Größe 12 fehlt', 'Größe * fehlt'],
])('masks %j', (text, masked) => {
  expect(maskVariableParts(text)).toBe(masked);
});

it('asks for many small messages at once, but for few large ones', () => {
  const countAfter = (...sizes: number[]) => {
    const size = new PrefetchSize(128);
    for (const length of sizes) size.record([{ content: { length } as Buffer }]);
    return size.count;
  };
  const large = 16 * 2 ** 20;

  expect([countAfter(), countAfter(0, 9), countAfter(9, 9, large)]).toEqual([2, 128, 1]);
  expect(countAfter(large, ...Array<number>(8).fill(9))).toBe(128);
});

it('takes an id as a prefix only if no message has it, and never continues its number', () => {
  const resolve = (text: string) => {
    const prefixes = new IdPrefixes([text]);
    for (const id of ['ab', 'abc', 'order-12', '4f1c9a-77', '4f2d']) prefixes.add(id);
    return prefixes.resolve(false);
  };

  expect(['ab', 'order-1', '4f1', 'x'].flatMap(resolve)).toEqual(['ab', 'order-1', '4f1c9a-77', 'x']);
  expect(() => resolve('4f')).toThrow('2 ids start with "4f"');
});

it.each([
  ['order-1', 'order-12-paid', false, false],
  ['order-1', 'order-1.edit-0123456789ab', false, false],
  ['order-1', 'order-1-refund', true, false],
  ['100234', '100234-refund', true, false],
  ['4f1c9a', '4f1c9a-77', true, true],
  ['12345678', '12345678-4e65-48ec-9e56-446789cf2bdb', true, true],
  ['1234', '12345678-4e65-48ec-9e56-446789cf2bdb', true, true],
])('lets %s select %s: %s, and in a deletion that nobody confirms: %s', (text, id, ...expected) => {
  const selects = (isUnattended: boolean) => {
    const prefixes = new IdPrefixes([text], isUnattended);
    prefixes.add(id);
    return prefixes.resolve(false).includes(id);
  };

  expect([selects(false), selects(true)]).toEqual(expected);
});

it('puts the queue with parked messages first, and counts an undeclared parking queue as empty', async () => {
  const { admin, rabbit, broker } = await failingApp();
  await rabbit.send('jobs', 1);
  await rabbit.send('idle', 1);
  await broker.idle();

  expect(await admin.overview()).toMatchObject([
    { queue: 'jobs', parked: 1, consumers: 1 },
    { queue: 'idle', parked: 0, messages: 1 },
    { queue: 'loose', parked: null, parkingQueue: null },
  ]);
  expect(await admin.deadLetters('idle').groups()).toMatchObject({ groups: [], complete: true });
  await expect(admin.deadLetters('mistyped').groups()).rejects.toMatchObject({ code: 'REFUSED' });
});

it('searches bodies and headers but not the stack, and describes text and binary bodies', async () => {
  const { parked, rabbit, broker } = await failingApp();
  const traceparent = '00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01';
  await rabbit.send('jobs', { name: 'Zoë' }, { messageId: 'a-1', headers: { traceparent, n: 7 } });
  await rabbit.send('jobs', Buffer.of(255, 0), { messageId: 'b-1', headers: { to: { city: ['Oslo'] } } });
  await broker.idle();
  const ids = async (selection: object) => (await parked.list(selection)).map(({ messageId }) => messageId);

  expect(await ids({ search: 'ZOË' })).toEqual(['a-1']);
  expect(await ids({ search: 'oslo' })).toEqual(['b-1']);
  expect(await ids({ search: 'triage.spec' })).toEqual([]);
  expect(await ids({ headers: { n: '7' }, idPrefix: 'a' })).toEqual(['a-1']);
  expect(await parked.find({ id: 'a-1' })).toMatchObject({
    text: '{"name":"Zoë"}',
    causes: ['RangeError: too far'],
    traceId: '4bf92f3577b34da6a3ce929d0e0e4736',
  });
  expect(await parked.find({ id: 'b-1' })).toMatchObject({ text: undefined, content: Buffer.of(255, 0) });
});

it('refuses arguments that would select everything, or turn a dry run into a real one', async () => {
  const { parked } = await failingApp();
  const calls = [
    ...[
      { group: undefined },
      { reason: '' },
      { headers: {} },
      { headers: { a: undefined } },
      { search: undefined },
    ].map((selection) => parked.run('discard', selection as never)),
    parked.run('purge' as never),
    parked.run('discard', {}, { dryRun: 'yes' as never }),
    parked.page({}, { offset: -1 }),
    parked.editAndReplay({ id: 'a' }, {} as never),
  ];

  await Promise.all(calls.map((call) => expect(call).rejects.toMatchObject({ code: 'INVALID_CONFIG' })));
});

it('keeps at most 1,000 groups, and says that the result is partial', async () => {
  const { parked, rabbit, broker } = await failingApp();
  for (let n = 0; n < 1002; n++) {
    const fail = String(n).replace(/\d/g, (digit) => 'ghijklmnop'[Number(digit)]!);
    await rabbit.send('jobs', n, { headers: { fail } });
  }
  await broker.idle();

  const { groups, ...rest } = await parked.groups();

  expect([groups.length, rest]).toEqual([1000, { ungrouped: 2, read: 1002, total: 1002, complete: false }]);
});

it('lets a waiting call be stopped, without holding up later ones', async () => {
  const { parked, rabbit, broker } = await failingApp();
  await rabbit.send('jobs', 1, { messageId: 'é'.repeat(127) });
  await broker.idle();
  const stop = new AbortController();

  const [, stopped, edited] = await Promise.all([
    parked.list(),
    parked.run(
      'discard',
      {},
      { signal: stop.signal, onProgress: ({ phase }) => phase === 'waiting' && stop.abort() },
    ),
    parked.editAndReplay({}, { payload: 2 }),
  ]);

  expect(stopped).toMatchObject({ outcome: 'stopped', count: 0 });
  expect(edited.messageId).toMatch(/^é{118}\.edit-/);
});

it('deletes the read lock again if the broker did not answer, before the next reader takes it', async () => {
  const calls: string[] = [];
  const maintenance = {
    lock: async () => calls.push('lock') > 0,
    async deleteQueue() {
      if (calls.push('delete') < 4) throw new RabbitError('CONNECTION_FAILED', 'No answer.');
    },
  };
  const clock = { hasVirtualClock: true, now: () => 0, sleep: async () => {} };
  const client = { ...clock, maintenance, lockScope: {}, isConnected: true } as never;

  for (const _ of [1, 2]) await withReadLock(client, 'q.dlq', {}, async () => {});

  expect(calls).toEqual(['lock', 'delete', 'delete', 'delete', 'lock', 'delete']);
});
