import { expect, it } from 'vitest';
import { watchApp } from '../../support/watch-app.js';
import { observe, unique } from '../../support/index.js';
import { ladder } from '../../support/delay-ladder.js';

it('watches the ladder under waitForBroker: false, although the broker refused the topology at first', async () => {
  const broker = await observe();
  await (await broker.channel()).assertQueue(unique('jobs'), { maxLength: 1 });
  const { rabbit, health, eventsOf } = await watchApp({
    connection: { waitForBroker: false },
    queues: { jobs: {} },
  });
  await expect.poll(() => eventsOf('topology.failed')).not.toEqual([]);
  await broker.deleteQueue(unique('jobs'));
  await rabbit.send('jobs', 1, { delay: 1 });

  await broker.send(ladder('orphans'), 'its target has gone');

  await expect.poll(health).toMatchObject({ delays: [{ state: 'degraded' }] });
});
