import type { QueueContents } from '../../../tools/broker/queue-contents.js';
import { violationsIn, duplicatesIn, LATE, lateIn, latenessOf } from './audit.js';
import type { Ledger } from './ledger.js';
import type { FaultResult } from './run.js';

function groups<T>(items: T[], keyOf: (item: T) => string) {
  const keys = [...new Set(items.map(keyOf))].toSorted();
  return keys.map((key) => [key, items.filter((item) => keyOf(item) === key)] as const);
}

function tally<T>(items: T[], keyOf: (item: T) => string) {
  return groups(items, keyOf)
    .map(([key, { length }]) => `${key} ${length}`)
    .join(', ');
}

function spread(milliseconds: number[]) {
  const sorted = milliseconds.toSorted((a, b) => a - b);
  return `median ${sorted[sorted.length >> 1]} ms, worst ${sorted.at(-1)} ms`;
}

/** Formats the results of a chaos run as text. */
export function reportOf(ledger: Ledger, faultResults: FaultResult[], held: QueueContents[]) {
  const records = ledger.records();
  const lateness = records.flatMap(latenessOf);
  return [
    `messages: ${records.length} (${tally(records, ({ kind }) => kind!)})`,
    `outcomes: ${tally(records, ({ outcome }) => outcome ?? 'killed with its producer')}`,
    ...Object.entries(violationsIn(ledger, held)).map(([what, { length }]) => `${what}: ${length}`),
    `duplicates: ${duplicatesIn(ledger)}`,
    `late, but arrived: ${lateIn(ledger).length} by over ${LATE / 1000} s, ${lateIn(ledger, 60_000).length} of them by over a minute`,
    `lateness of delays and retries: ${spread(lateness)}`,
    `time to recover from ${faultResults.length} faults: ${spread(faultResults.map(({ recovery }) => recovery))}`,
    ...groups(faultResults, ({ fault }) => fault).map(([fault, all]) => {
      const inFlight = all.reduce((sum, faultResult) => sum + faultResult.inFlight, 0);
      const times = spread(all.map(({ recovery }) => recovery));
      return `  ${fault.padEnd(36)}${all.length} times, ${inFlight} in flight, ${times}`;
    }),
  ].join('\n');
}
