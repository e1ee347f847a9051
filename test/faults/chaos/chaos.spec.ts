import { expect, it } from 'vitest';
import { deadLettersRetryAfter, ownBroker } from '../own-broker.js';
import { breachesIn } from './audit.js';
import { FAULTS } from './faults.js';
import { reportOf } from './report.js';
import { runChaos } from './run.js';

// `npm run chaos` sets these.
const seed = Number(process.env.CHAOS_SEED ?? 1);
const messages = Number(process.env.CHAOS_MESSAGES ?? 3000);

// `npm run chaos` measures a broker on its defaults.
const broker = ownBroker(() =>
  process.env.CHAOS_MESSAGES ? {} : { erlangFlags: deadLettersRetryAfter(2000) },
);

it(
  `keeps every promise under chaos (--seed ${seed} --messages ${messages})`,
  { timeout: 900_000 + messages * 60 },
  async () => {
    const { ledger, landings, problems } = await runChaos(broker(), { seed, messages });

    console.log(`seed: ${seed}\n${reportOf(ledger, landings)}`);
    expect(problems).toEqual([]);
  },
);

it('finds the messages that a consumer loses by acking before its handler', async () => {
  const { ledger, problems } = await runChaos(broker(), {
    seed,
    messages: 200,
    faults: FAULTS.filter(({ name }) => name === 'consumer: kill -9'),
    consumerRole: 'consumer that acks first',
    patience: 3000,
  });

  const ackedInVain = ledger
    .accounts()
    .filter(({ settled, runs }) => settled?.outcome === 'confirmed' && runs.length > 0)
    .filter(({ runs }) => runs.every(({ end }) => end?.type !== 'handled'));
  expect(ackedInVain.length).toBeGreaterThan(0);
  expect(breachesIn(ledger).lost).toEqual(expect.arrayContaining(ackedInVain.map(({ id }) => id)));
  expect(problems).toContainEqual(expect.stringMatching(/^lost: [1-9]/));
});
