import { expect, it } from 'vitest';
import { audit, duplicatesIn, lateIn } from './audit.js';
import { FAULTS, scheduleOf } from './faults.js';
import { Ledger } from './ledger.js';
import { messagesFrom } from './messages.js';
import { messageIdOf, type Entry, type TestMessage } from './protocol.js';

const plain: TestMessage = {
  id: 0,
  kind: 'plain',
  queue: 'first',
  viaExchange: false,
  delay: 0,
  work: 0,
  timeout: 100,
};

const sent = (message: Partial<TestMessage> = {}): Entry => ({
  type: 'sent',
  message: { ...plain, ...message },
  by: 'producer',
  at: 0,
});
const settled = (outcome = 'confirmed', id = 0): Entry => ({
  type: 'settled',
  id,
  outcome,
  by: 'producer',
  at: 1,
});
const exited = (at: number, expected = true): Entry => ({
  type: 'exited',
  expected,
  output: '',
  by: 'producer',
  at,
});
const run = (
  type: 'handled' | 'failed',
  at = 1,
  attempt = 1,
  id = 0,
  messageId = messageIdOf(id),
): Entry[] => [
  { type: 'arrived', id, attempt, queue: 'first', messageId, by: 'consumer', at },
  { type, id, attempt, by: 'consumer', at },
];
const exhausted = [...run('failed'), ...run('failed', 201, 2), ...run('failed', 1301, 3)];

/** Builds a ledger in which message 0 has these entries, and nine other messages were handled normally. */
function ledgerOf(entries: (Entry | 'parked')[]) {
  const ledger = new Ledger();
  for (const entry of entries) {
    if (entry === 'parked') ledger.addFound('parked', plain);
    else ledger.add(entry);
  }
  for (let id = 1; id < 10; id++) {
    for (const entry of [sent({ id }), settled('confirmed', id), ...run('handled', 1, 1, id)])
      ledger.add(entry);
  }
  return ledger;
}

it.each<[string, (Entry | 'parked')[]]>([
  ['lost', [sent(), settled()]],
  ['lost', [sent({ kind: 'failing once' }), settled(), ...run('failed')]],
  ['lost', [sent({ kind: 'failing always' }), settled(), ...exhausted]],
  ['wrongly parked', [sent(), settled(), ...run('handled'), 'parked']],
  ['wrongly parked', [sent({ kind: 'failing always' }), settled(), ...run('failed'), 'parked']],
  ['early', [sent({ kind: 'delayed', delay: 500 }), settled(), ...run('handled', 499)]],
  ['early', [sent({ kind: 'failing once' }), settled(), ...run('failed'), ...run('handled', 200, 2)]],
  ['arrived though NOT_SENT', [sent(), settled('NOT_SENT'), ...run('handled')]],
  ['never settled', [sent()]],
  ['never settled', [sent(), exited(60_000)]],
  ['settled wrongly', [sent(), settled('UNROUTABLE')]],
  ['settled wrongly', [sent({ kind: 'rpc' }), settled('WRONG_ANSWER')]],
  ['changed its messageId', [sent(), settled(), ...run('handled', 1, 1, 0, 'another')]],
  ['producer crashed', [sent(), exited(1, false)]],
  ['only 9 of 11', [sent(), settled('NOT_SENT'), sent({ id: 10 }), settled('UNCONFIRMED', 10)]],
])('reports "%s" (%#)', (problem, entries) => {
  expect(audit(ledgerOf(entries))).toEqual([expect.stringMatching(`^${problem}`)]);
});

it.each<[string, (Entry | 'parked')[]]>([
  ['is parked after its last attempt', [sent({ kind: 'failing always' }), settled(), ...exhausted, 'parked']],
  ['comes just when it is due', [sent({ kind: 'delayed', delay: 500 }), settled(), ...run('handled', 500)]],
  ['arrives though UNCONFIRMED', [sent(), settled('UNCONFIRMED'), ...run('handled')]],
  ['is killed with its producer', [sent(), exited(50)]],
])('accepts a message that %s', (_, entries) => {
  expect(audit(ledgerOf(entries))).toEqual([]);
});

it('does not call a missing message lost while the broker holds some, or if it is in orphans', () => {
  const ledger = ledgerOf([sent(), settled()]);

  expect(audit(ledger, [{ queue: 'gate', messages: 1, deadLetters: 1 }])).toEqual([
    expect.stringMatching(/^stuck in the broker, or lost: 1/),
    'still in the broker: 1 in gate (1 as dead letters)',
  ]);
  ledger.addFound('orphaned', plain);
  expect(audit(ledger)).toEqual([expect.stringMatching(/^left in orphans: 1/)]);
});

it('reports a retry that comes minutes after it was due as late, and accepts it', () => {
  const ledger = ledgerOf([
    sent({ kind: 'failing once' }),
    settled(),
    ...run('handled', 200_000, 2),
    ...run('failed'),
  ]);

  expect(lateIn(ledger)).toEqual([0]);
  expect(audit(ledger)).toEqual([]);
});

it('counts a message that is handled twice as a duplicate', () => {
  expect(duplicatesIn(ledgerOf([sent(), settled(), ...run('handled'), ...run('handled')]))).toBe(1);
});

it('draws the same faults and messages from the same seed, and others from another', () => {
  const drawn = (seed: number) => {
    const orders = messagesFrom(seed);
    return [scheduleOf(seed, FAULTS, 2), Array.from({ length: 20 }, () => orders.next().value)];
  };
  const [faults, orders] = drawn(1);

  expect(drawn(1)).toEqual([faults, orders]);
  expect(drawn(2)).not.toContainEqual(faults);
  expect(drawn(2)).not.toContainEqual(orders);
});
