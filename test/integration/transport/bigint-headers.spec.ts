import { expect, it } from 'vitest';
import { fail } from '../../support/values.js';
import { onBothBrokers } from './both-brokers.js';

onBothBrokers('a bigint header', (setStage) => {
  it('arrives exactly after a delay, a retry and a replay', async () => {
    const stage = await setStage();
    const app = await stage.connect({ queues: { jobs: { retry: { delays: [10] } } } });
    const headers = { small: 12n, large: 2n ** 63n - 1n, negative: -(2n ** 63n) };
    const seen: object[] = [];
    await app.handle('jobs', (_, ctx) => {
      seen.push(Object.fromEntries(Object.keys(headers).map((name) => [name, ctx.bigIntHeader(name)])));
      if (seen.length < 3) fail();
    });

    await app.send('jobs', [1], { headers, delay: 10 });
    await app.holds('jobs.dlq', 1);
    await app.runtime.admin.deadLetters('jobs').replay();

    await stage.until(() => expect(seen).toEqual([headers, headers, headers]));
  });

  it('is refused if it does not fit 64 bits', async () => {
    const app = await (await setStage()).connect({ queues: { jobs: {} } });

    expect(await app.send('jobs', [1], { headers: { id: 2n ** 63n } })).toEqual(['INVALID_MESSAGE']);
  });
});
