// `npm run fuzz -- [minutes] [first seed]`. The script caps the heap, and this file watches buffers and time.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { Fuzzer } from './fuzzer.js';

const INPUTS_PER_SEED = 20_000;
const MAX_BUFFER_BYTES = 96 * 2 ** 20;
const MAX_MICROSECONDS = 2e6;

const [minutes = 30, firstSeed = 1] = process.argv.slice(2).map(Number);
if (!(minutes > 0 && Number.isInteger(firstSeed)))
  throw new Error('Usage: npm run fuzz -- [minutes] [first seed]');

const totals = new Map<string, number>();
const peaks = { bufferBytes: 0, rssBytes: 0, microsecondsPerInput: 0 };
const cpuTime = () => process.cpuUsage().user;

for (let seed = firstSeed; process.uptime() < minutes * 60; seed++) {
  const fuzzer = new Fuzzer(seed);
  for (let count = 1; count <= INPUTS_PER_SEED; count++) {
    const start = cpuTime();
    await fuzzer.runOne();
    peaks.microsecondsPerInput = Math.max(peaks.microsecondsPerInput, cpuTime() - start);
    if (peaks.microsecondsPerInput > MAX_MICROSECONDS)
      throw new Error(`Input ${count} of seed ${seed} hangs.`);
    if (count % 20 !== 0) continue;
    await nextTurn();
    const { arrayBuffers, rss } = process.memoryUsage();
    if (arrayBuffers > MAX_BUFFER_BYTES)
      throw new Error(`Seed ${seed} led to ${arrayBuffers} bytes in buffers.`);
    peaks.bufferBytes = Math.max(peaks.bufferBytes, arrayBuffers);
    peaks.rssBytes = Math.max(peaks.rssBytes, rss);
  }
  for (const [name, count] of [...Object.entries(fuzzer.counts), ...fuzzer.errors])
    totals.set(name, (totals.get(name) ?? 0) + count);
}
console.log(totals, peaks, { cpuMinutes: cpuTime() / 60e6 });
