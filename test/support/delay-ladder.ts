import { RabbitConsumers, type RabbitContext } from 'nestjs-warren';
import { expect } from 'vitest';
import { type observe, eventually, testPrefix } from './index.js';

/** The name of one of the running test's ladder objects. */
export const ladder = (suffix: string) => `${testPrefix()}.delay.v1.${suffix}`;

/** Consumes a queue, and gives a function that waits until `count` messages have arrived. */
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
 * Ends the wait of the one message in each of these queues in turn. A rejected message is dead-lettered just as an
 * expired one, so a test can change things while a message waits, and not race its delay.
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
