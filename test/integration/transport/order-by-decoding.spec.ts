import { expect, it, vi } from 'vitest';
import { fail } from '../../support/values.js';
import { memoryTestBroker } from './both-brokers.js';

it('decodes a payload once for orderBy and the first attempt, and afresh for a retry', async () => {
  const stage = await memoryTestBroker();
  const app = await stage.connect({ queues: { jobs: { retry: { delays: [10] } } } });
  const orderBy = vi.fn<(job: object) => string>(() => 'key');
  const runs: [object, number][] = [];
  const handle = (job: { left: number }) => runs.push([job, job.left--]) === 1 && fail();
  await app.handle('jobs', handle, { options: { orderBy } });

  await app.send('jobs', [{ left: 3 }]);

  await stage.until(() => expect(runs.map(([, left]) => left)).toEqual([3, 3]));
  expect(runs[0][0]).toBe(orderBy.mock.calls[0][0]);
});
