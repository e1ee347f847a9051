import { RabbitConsumers, type RabbitContext } from 'nestjs-warren';
import { expect } from 'vitest';
import { type observe, eventually, testPrefix } from './index.js';

/** The name of a queue or exchange in the running test's delay ladder. */
export const ladder = (suffix: string) => `${testPrefix()}.delay.v1.${suffix}`;

/** Consumes a queue, and returns a function that waits until `count` messages have arrived. */
export async function listen(app: { get: (type: typeof RabbitConsumers) => RabbitConsumers }, queue: string) {
  const arrivals: { payload: any; ctx: RabbitContext; at: number }[] = [];
  await app
    .get(RabbitConsumers)
    .subscribe(queue, (payload, ctx) => void arrivals.push({ payload, ctx, at: Date.now() }));
  return async (count: number) => {
    await expect.poll(() => arrivals.length, { timeout: 40_000 }).toBe(count);
    return arrivals;
  };
}

/**
 * Releases the single message in each of these wait queues, in order, by rejecting it. RabbitMQ dead-letters a
 * rejected message like an expired one, so a test can use a long delay and decide when it ends.
 */
export async function skipWaits(broker: Awaited<ReturnType<typeof observe>>, ...waits: string[]) {
  const channel = await broker.channel();
  for (const wait of waits) {
    await eventually(async () => {
      const message = await channel.get(ladder(wait));
      if (!message) throw new Error(`Nothing waits in ${wait}`);
      channel.reject(message, false);
    });
  }
}
