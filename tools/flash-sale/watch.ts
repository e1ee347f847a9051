import { setTimeout as sleep } from 'node:timers/promises';
import { SingleBar } from 'cli-progress';
import type { RabbitAdmin } from 'nestjs-warren';
import type { FragileStore } from '../../sample-app/dist/flash-sale/fragile-store.js';
import type { Crowd } from './crowd.js';
import { figure } from './sale.js';

const LOOK_EVERY_MS = 250;
const PATIENCE_MS = 30_000;

export interface Scene {
  readonly orders: number;
  readonly crowd: Crowd;
  readonly store: FragileStore;
  readonly admin: RabbitAdmin;
  /** The queue's name on the broker. */
  readonly queue: string;
}

/** As the broker counts them. */
export interface Depths {
  readonly parked: number;
  readonly peakBacklog: number;
}

/** Shows the progress until each accepted order is stored or parked, nothing moves any more, or the signal fires. */
export async function watchSale(scene: Scene, signal: AbortSignal): Promise<Depths> {
  const { orders, crowd, store, admin, queue } = scene;
  const bar = new SingleBar({
    format: '{bar} {percentage}%  accepted {accepted}  backlog {backlog}  stored {stored}',
    barsize: 20,
    stream: process.stdout,
    linewrap: true,
    noTTYOutput: true,
    notTTYSchedule: 5000,
  });
  let [parked, peakBacklog, moves, movedAt] = [0, 0, 0, performance.now()];
  const isOver = (): boolean => crowd.seconds !== undefined && store.stored + parked >= crowd.accepted;

  bar.start(orders, 0, { accepted: 0, backlog: 0, stored: 0 });
  try {
    for (let isLast = false; !isLast && !signal.aborted;) {
      await sleep(LOOK_EVERY_MS);
      isLast = isOver() || performance.now() - movedAt > PATIENCE_MS;
      const { messages: backlog } = await admin.inspect(queue);
      ({ messages: parked } = await admin.inspect(`${queue}.dlq`));
      peakBacklog = Math.max(peakBacklog, backlog);

      const { accepted } = crowd;
      const { stored, failures } = store;
      bar.update(stored, { accepted: figure(accepted), backlog: figure(backlog), stored: figure(stored) });
      if (accepted + stored + failures > moves)
        [moves, movedAt] = [accepted + stored + failures, performance.now()];
    }
    return { parked, peakBacklog };
  } finally {
    bar.stop();
  }
}
