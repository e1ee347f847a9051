import { setTimeout as sleep } from 'node:timers/promises';
import type { Broker } from '../../../tools/broker/launcher.js';
import { nonEmptyQueues, type QueueContents } from '../../../tools/broker/queue-contents.js';
import { observe, testPrefix, unique } from '../../support/index.js';
import { isMissing } from './audit.js';
import type { Ledger } from './ledger.js';
import { QUEUES } from './protocol.js';

/** A wait gives up after this long without progress. RabbitMQ retries a dead letter within 6 minutes. */
export const IDLE_TIMEOUT = 400_000;
/** Listing the queues costs a second of CPU, so it is done only after the ledger has had no entry for this long. */
const QUIET = 2000;

export interface WaitOptions {
  idleTimeout?: number;
  /** Called each time the broker is found to still hold messages. */
  onHeld?: (held: QueueContents[]) => unknown;
}

/**
 * Waits while the broker holds messages of this test, in its queues or in the delay ladder. A message that is still
 * missing afterwards is lost. If `idleTimeout` passes without progress, returns what the queues still hold.
 */
export async function waitForLateMessages(ledger: Ledger, broker: Broker, options: WaitOptions = {}) {
  const { idleTimeout = IDLE_TIMEOUT, onHeld } = options;
  const channel = await (await observe(broker.url)).channel();
  const emptied = new Set<string>();
  async function empty(queue: string, where: 'parked' | 'orphaned') {
    if (emptied.has(queue)) return;
    emptied.add(queue);
    const take = (content?: Buffer) =>
      content?.length && ledger.addFound(where, JSON.parse(content.toString()));
    await channel.consume(queue, (message) => take(message?.content), { noAck: true });
  }
  for (const key of [...QUEUES, 'requests']) await empty(unique(`${key}.dlq`), 'parked');

  const quietFor = () => Date.now() - ledger.lastEntryAt;
  const isComplete = () => ledger.unfinished.size === 0 && !ledger.records().some(isMissing);
  for (let emptyListings = 0; ;) {
    // The queues are listed less often the longer nothing has happened.
    await sleep(Math.min(quietFor() / 10, 15_000));
    while (quietFor() < QUIET && !isComplete()) await sleep(250);
    const { lastEntryAt } = ledger;
    const held = (await nonEmptyQueues(broker)).filter(({ queue }) => queue.startsWith(testPrefix()));
    if (held.length === 0 && isComplete()) return [];

    // Queues are counted one by one, so a single listing can miss a message that moves between two of them.
    emptyListings = held.length === 0 && ledger.lastEntryAt === lastEntryAt ? emptyListings + 1 : 0;
    if (emptyListings === 2 || (held.length > 0 && quietFor() > idleTimeout)) return held;
    if (held.length > 0) await onHeld?.(held);
    for (const { queue } of held) if (queue.endsWith('.orphans')) await empty(queue, 'orphaned');
  }
}
