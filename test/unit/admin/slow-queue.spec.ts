import { expect, it } from 'vitest';
import { AdminClient } from '../../../src/admin/admin-client.js';
import { MessageMover } from '../../../src/admin/migration/message-mover.js';
import { InPlaceReader } from '../../../src/admin/readers/in-place-reader.js';
import { systemClock } from '../../../src/util/clock.js';
import { ignore } from '../../../src/util/async.js';

/** A broker that answers as RabbitMQ does for a quorum queue without a leader. */
function clientOfLeaderlessQueue() {
  const transport = {
    clock: systemClock,
    inspect: async () => ({ messages: 0, consumers: 0 }),
    consume: async () => ({ lost: new Promise(ignore), cancel: async () => {}, close: async () => {} }),
  };
  return new AdminClient(transport as never, { connection: { connectTimeout: 300 } } as never);
}

it.each([
  ['moving', (client: AdminClient) => new MessageMover(client, 'jobs', 'holding').catchUp(ignore)],
  ['reading', (client: AdminClient) => new InPlaceReader(client, 'jobs').nextPage()],
])('does not treat a queue that reports no count as empty, when %s', async (_, work) => {
  await expect(work(clientOfLeaderlessQueue())).rejects.toMatchObject({
    code: 'CONNECTION_FAILED',
    message: expect.stringContaining('deliver from queue "jobs"'),
  });
});

it('requeues messages in order, however late the queue handles a closed consumer', async () => {
  const ready = Array.from({ length: 700 }, (_, index) => index);
  const original = [...ready];
  const lags = [60, 30, 0];
  const transport = {
    clock: systemClock,
    inspect: async () => ({ messages: ready.length, consumers: 1 }),
    async consume({ prefetch, onDelivery }: { prefetch: number; onDelivery: (delivery: object) => void }) {
      const taken = ready.splice(0, prefetch);
      taken.forEach(() => onDelivery({ held: true, content: Buffer.of() }));
      const close = async () => void setTimeout(() => ready.push(...taken), lags.shift());
      return { lost: new Promise(ignore), cancel: async () => {}, close };
    },
  };
  const reader = new InPlaceReader(
    new AdminClient(transport as never, { connection: { connectTimeout: 5000 } } as never),
    'jobs',
  );
  while ((await reader.nextPage()).length > 0);

  await reader.close();

  expect(ready).toEqual(original);
});
