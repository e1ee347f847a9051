// Checks the ledger of a chaos run against the delivery guarantees.
import { describeContents, type QueueContents } from '../../../tools/broker/queue-contents.js';
import type { MessageRecord, Ledger } from './ledger.js';
import { RETRY_DELAYS } from './protocol.js';

/** A call whose process was killed need not have settled, unless its deadline had passed this long before. */
const OVERDUE = 15_000;
/** A delayed message or retry that arrives this long after it was due is reported as late. The run still passes. */
export const LATE = 5000;

const PUBLISH_OUTCOMES = ['confirmed', 'NOT_SENT', 'UNCONFIRMED', 'REFUSED'];
const REQUEST_OUTCOMES = [...PUBLISH_OUTCOMES, 'RPC_TIMEOUT', 'RPC_INTERRUPTED'];

const alwaysFails = ({ kind }: MessageRecord) => kind === 'failing always';

/** How often a message reached its expected end: parked if its handler always fails, and otherwise handled. */
const completionsOf = (record: MessageRecord) => (alwaysFails(record) ? record.parked : record.handled);

export const isMissing = (record: MessageRecord) => record.isConfirmed && completionsOf(record) === 0;

/** How many milliseconds late a message arrived, for its delay and for each of its retries. */
export function latenessOf({ sentAt, delay, arrivedAt, retries = [] }: MessageRecord) {
  const ofRetries = retries.flatMap(({ failedAt = Infinity, arrivedAt: againAt }, index) =>
    againAt === undefined ? [] : againAt - failedAt - (RETRY_DELAYS[index] ?? Infinity),
  );
  return delay > 0 && arrivedAt !== undefined ? [arrivedAt - sentAt - delay, ...ofRetries] : ofRetries;
}

function isWronglyParked(record: MessageRecord) {
  return record.parked > 0 && !(alwaysFails(record) && record.reachedLastAttempt);
}

function neverSettled({ outcome, sentBy, sentAt, timeout }: MessageRecord, { exits }: Ledger) {
  return !outcome && (exits.get(sentBy!)?.at ?? Infinity) > sentAt + timeout + OVERDUE;
}

function settledWrongly({ kind, outcome }: MessageRecord) {
  return outcome !== undefined && !(kind === 'rpc' ? REQUEST_OUTCOMES : PUBLISH_OUTCOMES).includes(outcome);
}

/**
 * For each guarantee, the ids of the messages that violate it. `held` is what the broker still held when the wait
 * for late messages ended. If that is not empty, a missing message may be stuck, so it is not reported as lost.
 */
export function violationsIn(ledger: Ledger, held: QueueContents[] = []) {
  const records = ledger.records();
  const where = (isViolation: (record: MessageRecord, ledger: Ledger) => boolean) =>
    records.filter((record) => isViolation(record, ledger)).map(({ id }) => id);
  const notFound = where((record) => isMissing(record) && record.orphaned === 0);
  return {
    lost: held.length === 0 ? notFound : [],
    'stuck in the broker, or lost': held.length === 0 ? [] : notFound,
    'left in orphans': where((record) => isMissing(record) && record.orphaned > 0),
    'wrongly parked': where(isWronglyParked),
    early: where((record) => latenessOf(record).some((lateness) => lateness < 0)),
    'arrived though NOT_SENT': where(
      ({ outcome, arrivedAt, parked }) => outcome === 'NOT_SENT' && (arrivedAt !== undefined || parked > 0),
    ),
    'never settled': where(neverSettled),
    'settled wrongly': where(settledWrongly),
    'changed its messageId': where(({ changedId }) => changedId),
  };
}

/** Returns one line per violated guarantee, with the record of the first such message. Empty if all guarantees hold. */
export function audit(ledger: Ledger, held: QueueContents[] = []) {
  const violations = Object.entries(violationsIn(ledger, held)).filter(([, ids]) => ids.length > 0);
  const crashes = [...ledger.exits.values()].filter(({ expected }) => !expected);
  const confirmed = ledger.records().filter(({ isConfirmed }) => isConfirmed).length;
  return [
    ...violations.map(
      ([what, ids]) => `${what}: ${ids.length}, as ${JSON.stringify(ledger.record(ids[0]!))}`,
    ),
    ...(held.length > 0 ? [`still in the broker: ${held.map(describeContents).join(', ')}`] : []),
    ...crashes.map(({ by, output }) => `${by} crashed:\n${output}`),
    ...(confirmed < 0.9 * ledger.sentCount
      ? [`only ${confirmed} of ${ledger.sentCount} were confirmed`]
      : []),
  ];
}

/** The ids of the messages whose delay or retry ended more than `margin` after it was due. */
export function lateIn(ledger: Ledger, margin = LATE) {
  const isLate = (record: MessageRecord) => latenessOf(record).some((lateness) => lateness > margin);
  return ledger.records().flatMap((record) => (isLate(record) ? record.id : []));
}

/** Counts the messages that were handled successfully, or parked, more than once. */
export function duplicatesIn(ledger: Ledger) {
  return ledger.records().filter((record) => completionsOf(record) > 1).length;
}
