import { formatCount, type SaleOptions } from './options.js';
import type { QueueDepths, SaleRun } from './progress.js';

/** Prints the measured figures. Throws if an outcome is wrong. */
export function report(
  { orders, capacity }: SaleOptions,
  { load, store }: SaleRun,
  { parked, peakBacklog }: QueueDepths,
): void {
  const arrivalRate = load.accepted / (load.seconds ?? Infinity);
  const times = (arrivalRate / capacity).toFixed(1);
  const rows = {
    'Orders accepted': formatCount(load.accepted),
    'Orders stored': formatCount(store.stored),
    'Orders parked': formatCount(parked),
    'Arrival rate': `${formatCount(arrivalRate)} a second, ${times} times what the store can take`,
    'Peak backlog': `${formatCount(peakBacklog)} orders in the broker`,
    'Peak rate at the store': `${formatCount(store.peakRate)} a second, with ${formatCount(store.failures)} failed writes`,
    'Peak memory': `${formatCount(process.resourceUsage().maxRSS / 1024)} MiB resident`,
  };
  console.log();
  for (const [label, value] of Object.entries(rows)) console.log(`${label.padEnd(24)}${value}`);
  console.log();

  const wrong = [
    load.accepted < orders && `not every order was accepted (${load.error ?? 'the broker stalled'})`,
    store.stored < load.accepted &&
      `${formatCount(load.accepted - store.stored)} accepted orders were not stored`,
    parked > 0 && `${formatCount(parked)} orders were parked`,
    store.failures > 0 && 'the store was overloaded',
  ].filter(Boolean);
  if (wrong.length > 0) throw new Error(`Wrong outcome: ${wrong.join('; ')}.`);

  console.log('Every outcome was right.');
  if (arrivalRate < 2 * capacity)
    console.log(
      'But the peak was under twice the capacity. Send more orders, or lower STORE_CAPACITY and RATE_LIMIT.',
    );
}
