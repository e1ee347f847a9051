import { setTimeout as sleep } from 'node:timers/promises';
import { SingleBar } from 'cli-progress';
import type { RabbitAdmin } from 'nestjs-warren';
import type { LimitedStore } from '../../sample-app/dist/flash-sale/limited-store.js';
import type { LoadGenerator } from './load-generator.js';
import { formatCount } from './options.js';

const POLL_INTERVAL_MS = 250;
const TIMEOUT_MS = 30_000;

export interface SaleRun {
  readonly orders: number;
  readonly load: LoadGenerator;
  readonly store: LimitedStore;
  readonly admin: RabbitAdmin;
  /** The queue's name on the broker. */
  readonly queue: string;
}

/** Message counts as reported by the broker. */
export interface QueueDepths {
  readonly parked: number;
  readonly peakBacklog: number;
}

/** Shows a progress bar until every accepted order is stored or parked, progress stalls, or `signal` aborts. */
export async function showProgress(run: SaleRun, signal: AbortSignal): Promise<QueueDepths> {
  const { orders, load, store, admin, queue } = run;
  const bar = new SingleBar({
    format: '{bar} {percentage}%  accepted {accepted}  backlog {backlog}  stored {stored}',
    barsize: 20,
    stream: process.stdout,
    linewrap: true,
    noTTYOutput: true,
    notTTYSchedule: 5000,
  });
  let [parked, peakBacklog, progress, progressAt] = [0, 0, 0, performance.now()];
  const isOver = (): boolean => load.seconds !== undefined && store.stored + parked >= load.accepted;

  bar.start(orders, 0, { accepted: 0, backlog: 0, stored: 0 });
  try {
    for (let isLast = false; !isLast && !signal.aborted;) {
      await sleep(POLL_INTERVAL_MS);
      isLast = isOver() || performance.now() - progressAt > TIMEOUT_MS;
      const { messages: backlog } = await admin.inspect(queue);
      ({ messages: parked } = await admin.inspect(`${queue}.dlq`));
      peakBacklog = Math.max(peakBacklog, backlog);

      const { accepted } = load;
      const { stored, failures } = store;
      bar.update(stored, {
        accepted: formatCount(accepted),
        backlog: formatCount(backlog),
        stored: formatCount(stored),
      });
      if (accepted + stored + failures > progress)
        [progress, progressAt] = [accepted + stored + failures, performance.now()];
    }
    return { parked, peakBacklog };
  } finally {
    bar.stop();
  }
}
