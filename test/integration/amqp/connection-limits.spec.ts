import { PermanentError } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { method } from '../../support/frames.js';
import { observe, startProxy, unique } from '../../support/index.js';
import { failureOf, numbers, watchApp } from '../../support/watch-app.js';

it("sends the URL's frameMax and channelMax to the broker", async () => {
  const proxy = await startProxy();
  const tuneOk = Buffer.concat([method(10, 31), Buffer.from([0, 20, 0, 0, 0x40, 0])]);
  const count = proxy.tally('toBroker', tuneOk);

  await watchApp({ connection: { url: `${proxy.url}?frameMax=16384&channelMax=20` } });

  expect(count()).toBe(2);
});

it('sends large bodies with a low frameMax, and refuses large headers even before it has connected', async () => {
  const proxy = await startProxy();
  proxy.stall();
  const { rabbit, collect, becomes } = await watchApp({
    connection: { url: proxy.url, frameMax: '8KiB', waitForBroker: false },
    queues: { jobs: {} },
  });

  const error = await failureOf(rabbit.send('jobs', 1, { headers: { note: 'x'.repeat(9000) } }));
  expect(error).toMatchObject({ code: 'REFUSED', message: expect.stringContaining('connection.frameMax') });

  proxy.heal();
  await becomes('up');
  const handled = await collect<string>('jobs');
  await rabbit.send('jobs', 'x'.repeat(100_000));
  await expect.poll(() => handled.map(({ length }) => length)).toEqual([100_000]);
});

it("parks another client's message whose headers are larger than frameMax", async () => {
  const { consumers, eventsOf } = await watchApp({ connection: { frameMax: '8KiB' }, queues: { jobs: {} } });
  await consumers.subscribe('jobs', () => Promise.reject(new PermanentError('No good')));

  const { channel } = await observe();
  (await channel()).sendToQueue(unique('jobs'), Buffer.from('1'), { headers: { note: 'x'.repeat(20_000) } });

  await expect.poll(() => eventsOf('message.parked')).toHaveLength(1);
  expect(eventsOf('connection.down')).toEqual([]);
});

it('retries with the lowest channelMax, and names that setting when the channels run out', async () => {
  const queues = Object.fromEntries(numbers(9).map((n) => [`q${n}`, { retry: { delays: [1] } }]));
  const { rabbit, consumers, collect, eventsOf, logs } = await watchApp({
    connection: { channelMax: 8 },
    queues,
  });
  await consumers.subscribe('q0', () => Promise.reject(new Error('No good')));
  await rabbit.send('q0', 1);
  await expect.poll(() => eventsOf('message.parked')).toMatchObject([{ attempts: 2 }]);

  for (const n of numbers(8, 1)) collect(`q${n}`).catch(() => {});

  await expect.poll(() => logs.join()).toContain('no free channel. Raise connection.channelMax');
});
