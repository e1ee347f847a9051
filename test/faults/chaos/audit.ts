// The promises, as questions to a ledger.
import type { Account, Ledger, SentAccount } from './ledger.js';
import { messageIdOf, RETRY_DELAYS } from './protocol.js';

/** A call that is killed with its process is excused, unless its deadline was this long ago. */
const OVERDUE = 15_000;

const PUBLISH_OUTCOMES = ['confirmed', 'NOT_SENT', 'UNCONFIRMED', 'REFUSED'];
const REQUEST_OUTCOMES = [...PUBLISH_OUTCOMES, 'RPC_TIMEOUT', 'RPC_INTERRUPTED'];

export const isConfirmed = ({ settled }: Account) => settled?.outcome === 'confirmed';

const alwaysFails = ({ sent }: SentAccount) => sent.order.kind === 'failing always';

/** How often it reached the end that it was meant for. */
const endsOf = (account: SentAccount) =>
  alwaysFails(account) ? account.parked : account.runs.filter(({ end }) => end?.type === 'handled').length;

export const isMissing = (account: SentAccount) => isConfirmed(account) && endsOf(account) === 0;

function cameEarly({ sent, runs }: SentAccount) {
  const dueAt = (attempt: number) => {
    if (attempt === 1) return sent.at + sent.order.delay;
    const failures = runs.flatMap(({ end }) =>
      end?.type === 'failed' && end.attempt === attempt - 1 ? end.at : [],
    );
    return Math.min(...failures) + (RETRY_DELAYS[attempt - 2] ?? Infinity);
  };
  return runs.some(({ at, attempt }) => at < dueAt(attempt));
}

function isWronglyParked(account: SentAccount) {
  const isExhausted = account.runs.some(({ attempt }) => attempt > RETRY_DELAYS.length);
  return account.parked > 0 && !(alwaysFails(account) && isExhausted);
}

function neverSettled({ sent, settled }: SentAccount, { exits }: Ledger) {
  const diedAt = exits.get(sent.by)?.at ?? Infinity;
  return !settled && diedAt > sent.at + sent.order.timeout + OVERDUE;
}

function settledWrongly({ sent, settled }: SentAccount) {
  const allowed = sent.order.kind === 'rpc' ? REQUEST_OUTCOMES : PUBLISH_OUTCOMES;
  return settled !== undefined && !allowed.includes(settled.outcome);
}

/** The ids of the messages for which a promise was broken, by promise. */
export function breachesIn(ledger: Ledger) {
  const accounts = ledger.accounts();
  const where = (isBreach: (account: SentAccount, ledger: Ledger) => boolean) =>
    accounts.filter((account) => isBreach(account, ledger)).map(({ id }) => id);
  return {
    lost: where(isMissing),
    'wrongly parked': where(isWronglyParked),
    early: where(cameEarly),
    'arrived though NOT_SENT': where(
      ({ settled, runs, parked }) => settled?.outcome === 'NOT_SENT' && runs.length + parked > 0,
    ),
    'never settled': where(neverSettled),
    'settled wrongly': where(settledWrongly),
    'changed its messageId': where(({ id, runs }) => runs.some((run) => run.messageId !== messageIdOf(id))),
  };
}

/** One line for each broken promise, with the first message's account. Empty if all were kept. */
export function audit(ledger: Ledger) {
  const breaches = Object.entries(breachesIn(ledger)).filter(([, ids]) => ids.length > 0);
  const crashes = [...ledger.exits.values()].filter(({ expected }) => !expected);
  const confirmed = ledger.accounts().filter(isConfirmed).length;
  return [
    ...breaches.map(([what, ids]) => `${what}: ${ids.length}, as ${JSON.stringify(ledger.account(ids[0]!))}`),
    ...crashes.map(({ by, output }) => `${by} crashed:\n${output}`),
    ...(confirmed < 0.9 * ledger.sentCount
      ? [`only ${confirmed} of ${ledger.sentCount} were confirmed`]
      : []),
  ];
}

/** Messages that were handled to the end, or parked, more than once. */
export function duplicatesIn(ledger: Ledger) {
  return ledger.accounts().filter((account) => endsOf(account) > 1).length;
}
