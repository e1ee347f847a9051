import { figure, type Sale } from './sale.js';
import type { Depths, Scene } from './watch.js';

/** Prints the measured figures. Throws if an outcome is wrong. */
export function report(
  { orders, capacity }: Sale,
  { crowd, store }: Scene,
  { parked, peakBacklog }: Depths,
): void {
  const arrivalRate = crowd.accepted / (crowd.seconds ?? Infinity);
  const times = (arrivalRate / capacity).toFixed(1);
  const rows = {
    'Orders accepted': figure(crowd.accepted),
    'Orders stored': figure(store.stored),
    'Orders parked': figure(parked),
    'Arrival rate': `${figure(arrivalRate)} a second, ${times} times what the store can take`,
    'Peak backlog': `${figure(peakBacklog)} orders in the broker`,
    'Peak rate at the store': `${figure(store.peakRate)} a second, with ${figure(store.failures)} failed writes`,
    'Peak memory': `${figure(process.resourceUsage().maxRSS / 1024)} MiB resident`,
  };
  console.log();
  for (const [label, value] of Object.entries(rows)) console.log(`${label.padEnd(24)}${value}`);
  console.log();

  const wrong = [
    crowd.accepted < orders && `not every order was accepted (${crowd.refusal ?? 'the broker stalled'})`,
    store.stored < crowd.accepted &&
      `${figure(crowd.accepted - store.stored)} accepted orders were not stored`,
    parked > 0 && `${figure(parked)} orders were parked`,
    store.failures > 0 && 'the store was overloaded',
  ].filter(Boolean);
  if (wrong.length > 0) throw new Error(`Wrong outcome: ${wrong.join('; ')}.`);

  console.log('Every outcome was right.');
  if (arrivalRate < 2 * capacity)
    console.log(
      'But the peak was under twice the capacity. Send more orders, or lower STORE_CAPACITY and RATE_LIMIT.',
    );
}
