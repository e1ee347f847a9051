// A trial is one run of one scenario with one library. It runs in a new process that loads no other library.
import assert from 'node:assert';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Cost, percentile, stopwatch } from './stats.js';
import type { Library, Setup } from './libraries/library.js';
import { keepInFlight, type Payload, payloadsOf } from './load.js';
import type { Scenario } from './scenarios.js';

export interface Trial extends Setup, Pick<Scenario, 'work' | 'bytes' | 'warmUp' | 'count' | 'inFlight'> {
  readonly library: string;
}

export interface TrialResult {
  readonly perSecond: number;
  readonly cpuMicroseconds: number;
  /** RPC latency percentiles, in milliseconds. */
  readonly p50?: number;
  readonly p99?: number;
}

/** Time for the last acks to reach the broker, before the process exits. */
const ACK_FLUSH_DELAY = 250;

export const TRIAL_MODULE: string = import.meta.url;

export async function runTrial(trial: Trial): Promise<TrialResult> {
  const { library } = (await import(`./libraries/${trial.library}.js`)) as { library: Library };
  const output = await { publish, consume, call }[trial.work](library, trial);
  await sleep(ACK_FLUSH_DELAY);
  return output;
}

async function publish(library: Library, trial: Trial): Promise<TrialResult> {
  const send = await library.publisher(trial);
  const payload = payloadsOf(trial.bytes);
  await keepInFlight(trial.inFlight, trial.warmUp, (id) => send(payload(id)));
  const read = stopwatch();
  await keepInFlight(trial.inFlight, trial.count, (id) => send(payload(id)));
  return ratesOf(read(), trial);
}

function consume(library: Library, trial: Trial): Promise<TrialResult> {
  return new Promise((resolve, reject) => {
    let handled = 0;
    let read: () => Cost;
    const handle = ({ id }: Payload): void => {
      if (id !== handled) reject(new Error(`Message ${id} arrived in the place of ${handled}`));
      if (++handled === trial.warmUp) read = stopwatch();
      else if (handled === trial.warmUp + trial.count) resolve(ratesOf(read(), trial));
    };
    library.consumer(trial, handle).catch(reject);
  });
}

async function call(library: Library, trial: Trial): Promise<TrialResult> {
  const send = await library.caller(trial);
  const payload = payloadsOf(trial.bytes);
  const latencies: number[] = [];
  const timedCall = async (id: number): Promise<void> => {
    const start = performance.now();
    const reply = (await send(payload(id))) as Payload;
    latencies[id] = performance.now() - start;
    assert(reply.id === id, 'A call got the reply to another');
  };
  // Warm up with many concurrent calls. One at a time, V8 would take a minute to fully optimize the code.
  await keepInFlight(100, trial.warmUp, (id) => send(payload(id)));
  await keepInFlight(trial.inFlight, Math.ceil(trial.count / 10), timedCall);
  const read = stopwatch();
  await keepInFlight(trial.inFlight, trial.count, timedCall);
  return { ...ratesOf(read(), trial), p50: percentile(latencies, 50), p99: percentile(latencies, 99) };
}

function ratesOf({ milliseconds, cpuMilliseconds }: Cost, { count }: Trial): TrialResult {
  return { perSecond: (count * 1000) / milliseconds, cpuMicroseconds: (cpuMilliseconds * 1000) / count };
}
