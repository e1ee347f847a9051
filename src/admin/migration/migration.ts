import { migrationNames, type MigrationNames } from '../../topology/migration-names.js';
import { ignore, sharedAbortController } from '../../util/async.js';
import type { BrokerAccess } from '../admin-client.js';
import { queueRouteTopology } from '../queue-route.js';
import { MessageMover } from './message-mover.js';
import type { MigrationPlan } from './migration-plan.js';
import {
  deleteMovedQueue,
  HOLDING_QUEUE_IDLE_PERIOD,
  holdingQueue,
  IDLE_PERIOD,
  type MigrationOptions,
  restoreUnmoved,
  waitUntilIdle,
} from './migration-steps.js';
import { isOldQueueQuorum, oldSetting } from './queue-change.js';
import { assertCanMoveMessages, assertNoPendingMessages, assertWithinLengthLimits } from './safety-checks.js';

/** How long to wait for fresh queue statistics. Quorum queues report every 5 s, and later on a busy broker. */
const STATISTICS_DELAY = 8000;

const MAX_RENEWAL_INTERVAL = 60_000;

/**
 * Recreates a queue with new settings: moves its messages and bindings out to a holding queue, then back. Every message
 * and binding is always in one of the two durable queues, and every step is safe to repeat after a crash.
 */
export class Migration {
  private readonly names: MigrationNames;

  constructor(
    private readonly deps: BrokerAccess,
    private readonly plan: MigrationPlan,
    private readonly options: MigrationOptions,
  ) {
    this.names = migrationNames(plan.queue.name);
  }

  /** Resolves to the number of messages that were moved into the new queue. */
  async run(): Promise<number> {
    const { client, maintenance } = this.deps;
    const { queue, differences } = this.plan;
    const { held, out, back } = this.names;
    await assertCanMoveMessages(this.deps, queue.name);
    if (!(await maintenance.exists({ kind: 'queue', name: held })))
      await client.declare([
        holdingQueue(queue.name, queue.arguments, oldSetting(this.plan, 'x-queue-type')),
      ]);

    if (differences.length > 0) {
      await client.declare(queueRouteTopology({ exchange: out, queue: held }));
      await this.moveAndDelete(queue.name, held, 'out');
    }
    await maintenance.deleteExchange(out);
    await client.declare([queue, ...queueRouteTopology({ exchange: back, queue: queue.name })]);
    const moved = await this.withQueueKeptAlive(() => this.moveAndDelete(held, queue.name, 'back'));
    await maintenance.deleteExchange(back);
    return moved;
  }

  /** Moves the messages and bindings of the queue `from` to the queue `to`, then deletes `from`. */
  private async moveAndDelete(from: string, to: string, direction: 'out' | 'back'): Promise<number> {
    const { client, maintenance } = this.deps;
    const mover = new MessageMover(client, from, this.names[direction], direction, this.plan.queue.name);
    try {
      // Move the messages before the bindings. Otherwise newly published messages would overtake the older ones.
      await mover.catchUp(this.options.onProgress[direction]);
      if (direction === 'out' && isOldQueueQuorum(this.plan))
        await assertWithinLengthLimits(this.deps, this.plan, [to]);
      for (const binding of this.plan.bindings) {
        await client.declare([{ ...binding, destination: { kind: 'queue', name: to } }]);
        await maintenance.unbind({ ...binding, destination: { kind: 'queue', name: from } });
      }
      await (direction === 'out'
        ? this.assertOldQueueIsEmpty(mover)
        : this.waitUntilIdle(mover, HOLDING_QUEUE_IDLE_PERIOD));
      await deleteMovedQueue(this.deps, from, mover);
      return mover.moved;
    } finally {
      const route = { queue: from, exchange: this.names[direction === 'out' ? 'back' : 'out'] };
      await mover.close((unmoved) => restoreUnmoved(client, route, unmoved));
    }
  }

  /** Checks again for unacked messages and pending dead letters, as the check during planning may be out of date. */
  private async assertOldQueueIsEmpty(mover: MessageMover): Promise<void> {
    const { client, management } = this.deps;
    // The unbound, drained queue creates no more dead letters, so its next statistics will have the final count.
    if (management && this.plan.mayHoldDeadLetters) await client.sleep(STATISTICS_DELAY - IDLE_PERIOD);
    await this.waitUntilIdle(mover, IDLE_PERIOD);
    // With `despiteSends`, messages are still arriving, so the unacked ones may be the mover's own.
    await assertNoPendingMessages(this.deps, this.plan, this.options.despiteSends);
  }

  /** Redeclares the new queue regularly if it has `x-expires`, because publishing does not stop it from expiring. */
  private async withQueueKeptAlive<T>(work: () => Promise<T>): Promise<T> {
    const { client } = this.deps;
    const { queue } = this.plan;
    const expires = queue.arguments['x-expires'];
    if (typeof expires !== 'number') return work();
    const done = sharedAbortController();
    const renew = async (): Promise<void> => {
      while (!done.signal.aborted) {
        await client.sleep(Math.min(expires / 4, MAX_RENEWAL_INTERVAL), done.signal);
        await client.declare([queue]);
      }
    };
    const renewing = renew().catch(ignore);
    try {
      return await work();
    } finally {
      done.abort();
      await renewing;
    }
  }

  private waitUntilIdle(mover: MessageMover, idlePeriod: number): Promise<void> {
    return waitUntilIdle(mover, this.plan.queue.name, idlePeriod, this.options.despiteSends);
  }
}

/** Declares the prerequisites and a trial queue, so that invalid settings fail before the old queue is deleted. */
export async function prepareMigration(
  { client, maintenance }: BrokerAccess,
  { queue, differences, prerequisites }: MigrationPlan,
): Promise<void> {
  await client.declare(prerequisites);
  if (differences.length === 0) return;
  const { trial } = migrationNames(queue.name);
  await maintenance.deleteQueue(trial);
  await client.declare([{ ...queue, name: trial }]);
  await maintenance.deleteQueue(trial);
}
