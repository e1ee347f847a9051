// Sends <count> payloads of <size> characters without waiting, and prints what was refused and what is held.
import { setImmediate } from 'node:timers/promises';
import { RabbitClient, type RabbitError } from '../../../src/index.js';
import { boot, say } from './boot.js';

const [count, size] = process.argv.slice(2).map(Number) as [number, number];

async function memoryInUse() {
  // V8 frees a Buffer's memory in the background, one garbage collection after it became unreachable.
  for (let round = 0; round < 3; round++) {
    gc!();
    await setImmediate();
  }
  const { heapUsed, external } = process.memoryUsage();
  return heapUsed + external;
}

// Stack traces would take most of the time, and no error is kept.
Error.stackTraceLimit = 0;

const app = await boot();
const rabbit = app.get(RabbitClient);
const refusals = { count: 0, last: '' };
const note = ({ code, message }: RabbitError) => {
  if (code === 'NOT_SENT') refusals.count++;
  refusals.last = message;
};
const text = Buffer.alloc(size, 'x');

const before = await memoryInUse();
for (let index = 0; index < count; index++) {
  // Each payload is a new string, so memory use shows whether the module retains it as well as its encoded bytes.
  rabbit.send('jobs', text.toString('latin1')).catch(note);
  if (index % 500 === 0) await setImmediate();
}
const grownBy = (await memoryInUse()) - before;

say(JSON.stringify({ held: count - refusals.count, refusal: refusals.last, grownBy }));
await app.close();
