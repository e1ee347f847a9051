import type { RabbitContext } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { unique } from '../../support/index.js';
import { sendEncoded } from '../../support/foreign-message.js';
import { fail, range, startJobs } from './jobs-app.js';

const own = (object: object, key: string) => Object.getOwnPropertyDescriptor(object, key)?.value;

it('keeps __proto__ and similar keys as data, in headers, payloads and order keys', async () => {
  const { consumers, broker, takeParked } = await startJobs({ retry: { delays: ['10ms'] } });
  const runs: { payload: object; ctx: RabbitContext }[] = [];
  await consumers.subscribe('jobs', (payload: object, ctx) => (runs.push({ payload, ctx }), fail()));
  await consumers.subscribe('jobs', fail, { routingKey: 'constructor', orderBy: () => '__proto__' });
  const text = '{"__proto__":{"polluted":true},"constructor":"c","toString":1,"hasOwnProperty":null}';

  await broker.publish(unique('events'), '__proto__', Buffer.from(text), { headers: JSON.parse(text) });

  const parked = await takeParked();
  expect(runs.map(({ ctx }) => ctx.routingKey)).toEqual(['__proto__', '__proto__']);
  for (const object of [...runs.flatMap(({ payload, ctx }) => [payload, ctx.headers]), parked.headers]) {
    expect(own(object, '__proto__')).toEqual({ polluted: true });
    expect(own(object, 'constructor')).toBe('c');
    expect('polluted' in object).toBe(false);
  }

  await broker.publish(unique('events'), 'constructor', 1);
  expect((await takeParked()).headers['x-warren-attempts']).toBe(2);
});

it('parks a failing message once, within its attempts, whatever its x-warren headers hold', async () => {
  const { consumers, broker, eventsOf, expectLeft } = await startJobs({ retry: { delays: ['10ms'] } });
  const runs = new Map<number, number>();
  await consumers.subscribe('jobs', (id: number) => (runs.set(id, (runs.get(id) ?? 0) + 1), fail()));
  const values = [
    -5,
    1.5,
    2 ** 53 - 1,
    'NaN',
    '',
    'k'.repeat(300),
    null,
    true,
    [1],
    { a: 1 },
    Buffer.from('1'),
  ];
  const names = ['attempts', 'returns', 'reason', 'failed-at', 'cc', 'user-id', 'timeout', 'delay-0']
    .map((name) => `x-warren-${name}`)
    .concat('x-original-exchange', 'x-original-routingKey', 'x-exception-message', 'x-delivery-count');
  const forged = names.flatMap((name) => values.map((value) => ({ [name]: value })));

  await Promise.all(
    forged.map((headers, id) =>
      broker.send(unique('jobs'), id, { headers: { 'x-warren-queue': unique('jobs'), ...headers } }),
    ),
  );

  await expect.poll(() => eventsOf('message.parked').length).toBe(forged.length);
  expect(eventsOf('consumer.lost')).toEqual([]);
  await expectLeft({ parked: forged.length });
  expect(runs.size).toBe(forged.length);
  expect(Math.max(...runs.values())).toBe(2);
});

it('sends no copy elsewhere, whichever queue the headers name', async () => {
  const { consumers, rabbit, broker, takeParked, expectLeft } = await startJobs(
    { retry: { delays: ['10ms', 0] } },
    { config: { queues: { other: { bindings: [{ exchange: 'events', routingKey: 'other' }] } } } },
  );
  await consumers.subscribe('jobs', fail);
  // Makes the other queue a target of the ladder.
  await rabbit.send('other', 'legitimate', { delay: 10 });
  await broker.take(unique('other'));

  await broker.send(unique('jobs'), 'forged', {
    headers: {
      'x-warren-queue': unique('other'),
      'x-warren-delay-target': `queue.${unique('other')}`,
      'x-warren-delay-0': '9',
      'x-warren-cc': [unique('other')],
      'x-original-exchange': unique('events'),
      'x-original-routingKey': 'other',
    },
  });

  expect((await takeParked()).headers).toMatchObject({
    'x-warren-queue': unique('jobs'),
    'x-warren-attempts': 3,
  });
  await expectLeft({});
  expect(await broker.count(unique('other'))).toBe(0);
});

it("does not route a copy by the original's CC, and keeps it in a header", async () => {
  const { consumers, broker, takeParked } = await startJobs(
    { retry: { delays: [0] } },
    { config: { queues: { other: {} } } },
  );
  await consumers.subscribe('jobs', fail);

  await broker.send(unique('jobs'), 'job', { CC: [unique('other')] });

  expect((await takeParked()).headers['x-warren-cc']).toEqual([unique('other')]);
  expect(await broker.count(unique('other'))).toBe(1);
});

it('keeps headers in a copy that are larger than a publish may have', async () => {
  const { consumers, broker, takeParked } = await startJobs({ retry: { delays: ['10ms'] } });
  await consumers.subscribe('jobs', fail);
  const headers = { huge: 'x'.repeat(65_000), small: 1 };

  await broker.send(unique('jobs'), 'job', { headers });

  expect((await takeParked()).headers).toMatchObject({ ...headers, 'x-warren-attempts': 2 });
});

it.each([
  ['names what it left out', {}, 'huge'],
  [
    'adds to the names that an earlier copy left out',
    { 'x-warren-dropped-headers': 'earlier' },
    'earlier, huge',
  ],
])('parks a message whose headers fill a frame, and %s', async (_, more, dropped) => {
  const { consumers, broker, takeParked } = await startJobs({ retry: { delays: ['10ms'] } });
  await consumers.subscribe('jobs', fail);

  await sendEncoded(unique('jobs'), { headers: { huge: 'x'.repeat(130_500), small: 1, ...more } });

  const { headers } = await takeParked();
  expect(headers).toMatchObject({ small: 1, 'x-warren-attempts': 2, 'x-warren-dropped-headers': dropped });
  expect(headers).not.toHaveProperty('huge');
  expect(await broker.count(unique('jobs'))).toBe(0);
});

it("handles every message of a stream, whatever offset a publisher's header claims", async () => {
  const { consumers, broker } = await startJobs({ type: 'stream', offset: 'first' });
  const seen: number[] = [];
  await consumers.subscribe('jobs', (id: number) => seen.push(id));

  for (const [id, offset] of [1000, 0, 'first', 1].entries())
    await broker.send(unique('jobs'), id, { headers: { 'x-stream-offset': offset } });
  await broker.send(unique('jobs'), 4);

  await expect.poll(() => seen).toEqual(range(5));
});
