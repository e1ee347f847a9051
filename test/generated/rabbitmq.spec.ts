import { describe, expect, it } from 'vitest';
import { onRabbitMq } from './on-rabbitmq.js';
import { BASICS, checkSeed, seedGroups } from './seeds.js';

/** Several programs run at once, because a program spends most of its time waiting. */
const SIDE_BY_SIDE = 6;
const REPLAY = 'RABBITMQ_SEEDS=1 npm run test:generated -- generated/rabbitmq';

const { groups, isFullRun } = seedGroups('RABBITMQ_SEEDS', 30, 50);
const exercised = new Set<string>();

describe('generated programs on RabbitMQ', () => {
  it.for(groups)('keep the invariants for the seeds $from to $to', async ({ from, to }) => {
    const withBroker = await onRabbitMq();
    const failures: string[] = [];
    let next = from;
    const takeSeeds = async () => {
      while (next <= to && failures.length === 0)
        await checkSeed(next++, withBroker, exercised, REPLAY).catch((error) => failures.push(error.message));
    };
    await Promise.all(Array.from({ length: SIDE_BY_SIDE }, takeSeeds));
    if (failures.length > 0) expect.fail(failures.join('\n\n'));
  });

  if (!isFullRun) return;
  it('have exercised each step and each handler behaviour', () => {
    expect(BASICS.filter((each) => !exercised.has(each))).toEqual([]);
  });
});
