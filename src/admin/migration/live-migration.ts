import type { Arguments } from '../../config/settings.js';
import { migrationNames, type MigrationNames } from '../../topology/migration-names.js';
import { brokerQueuesOf, partitionNames } from '../../topology/partition-names.js';
import type { BrokerAccess } from '../admin-client.js';
import { fanoutExchange, queueRouteTopology } from '../queue-route.js';
import { LayoutChanges } from './layout-changes.js';
import { LengthLimiter } from './length-limiter.js';
import { assertNothingPending, type LiveMigrationPlan } from './live-migration-plan.js';
import { MessageMover } from './message-mover.js';
import {
  deleteMovedQueue,
  HOLDING_QUEUE_IDLE_PERIOD,
  holdingQueue,
  IDLE_PERIOD,
  type MigrationOptions,
  restoreUnmoved,
  waitUntilIdle,
} from './migration-steps.js';
import { existingQueuesOf, layoutOf } from './queue-layout.js';
import { assertCanMoveMessages, migrationError } from './safety-checks.js';

/** What the apps do with a queue at one stage of its migration. `divert` sends to the holding queue instead. */
export interface HoldState {
  readonly consumers: 'run' | 'hold';
  readonly sends: 'pass' | 'hold' | 'divert';
}

/** Resolves once every running app is in this state. */
export type HoldApps = (state: HoldState) => Promise<void>;

/** A quorum queue can count a consumer for a moment after its channel has closed. */
const CONSUMERS_GONE_WITHIN = 3000;
const POLL_INTERVAL = 50;

/** How often a quorum queue reports to the management API. */
const STATISTICS_INTERVAL = 5000;

/**
 * Replaces a plain or partitioned queue while apps run, and keeps the order of its messages. Like `Migration`, it moves
 * them to a holding queue and back. Consumers wait until the new queue exists. Sends wait only while bindings change.
 *
 * Two exchanges record how far it has come. `unfinished` exists from the first change to the last. While `back` exists,
 * the queue's messages are older than those in the holding queue, and otherwise they are newer.
 */
export class LiveMigration {
  private readonly names: MigrationNames;
  private readonly changes: LayoutChanges;

  constructor(
    private readonly deps: BrokerAccess,
    private readonly job: LiveMigrationPlan,
    private readonly options: MigrationOptions,
    private readonly holdApps: HoldApps = () => Promise.resolve(),
  ) {
    this.names = migrationNames(job.name);
    this.changes = new LayoutChanges(deps, job.plan, job.name, job.bindings);
  }

  /** Resolves to the number of messages that were moved into the queue. The caller must hold the lock. */
  async run(): Promise<number> {
    const { client, maintenance } = this.deps;
    const { name, existing, target, replaces } = this.job;
    const { held, out, back, unfinished } = this.names;
    await assertCanMoveMessages(this.deps, name);
    if (replaces && target.partitions !== undefined && target.partitions !== existing?.partitions)
      await this.changes.createPartitionsAhead(target);
    if (!(await maintenance.exists({ kind: 'queue', name: held })))
      await client.declare([
        holdingQueue(name, this.job.queue.arguments, existing?.arguments['x-queue-type']),
      ]);
    await client.declare(queueRouteTopology({ exchange: out, queue: held }));

    const wasMovingBack =
      existing !== undefined && (await maintenance.exists({ kind: 'exchange', name: back }));
    if (wasMovingBack) await this.redirect(existing.partitions, 'run');
    if (wasMovingBack && replaces) await this.moveBack(existing.partitions, existing.arguments, false);
    if (replaces || !wasMovingBack) await this.moveOut();
    const args = replaces || !existing ? this.job.queue.arguments : existing.arguments;
    const moved = await this.moveBack(target.partitions, args, !this.job.isRecovery);
    for (const exchange of [out, unfinished]) await maintenance.deleteExchange(exchange);
    return moved;
  }

  /** Empties the queue into the holding queue, routes new messages there too, and creates the target layout. */
  private async moveOut(): Promise<void> {
    const { client, maintenance } = this.deps;
    const { name, existing, target, replaces } = this.job;
    const { held, out, back, unfinished } = this.names;
    // A queue that stays as it is has to be emptied only if the holding queue has older messages.
    const mustEmpty = existing && (replaces || (await client.inspect(held)).messages > 0);
    if (mustEmpty && (await maintenance.exists({ kind: 'exchange', name: unfinished }))) {
      // The last run may have moved some bindings. New messages must all line up behind those that are still to move.
      await this.holdApps({ consumers: 'hold', sends: 'hold' });
      await this.changes.complete(layoutOf(this.job.plan, name, existing.partitions));
      await this.changes.unbindHoldingQueue(existing.partitions !== undefined);
    }
    const sources = mustEmpty ? await existingQueuesOf(maintenance, name, existing.partitions) : [];
    if (mustEmpty) await this.holdApps({ consumers: 'hold', sends: 'pass' });
    if (replaces) await this.waitForNoConsumers(sources);
    await client.declare([fanoutExchange(unfinished)]);
    await maintenance.deleteExchange(back);

    const movers = new Map(
      sources.map((source) => [source, new MessageMover(client, source, out, 'out', name)]),
    );
    const startedAt = client.now();
    try {
      await Promise.all(
        [...movers.values()].map((mover) => mover.catchUp(() => this.reportMovedOut(movers))),
      );
      // The check during planning saw the latest statistics, unless the move has taken long.
      if (replaces && client.now() - startedAt > STATISTICS_INTERVAL)
        await assertNothingPending(this.deps, this.job, sources, true);
      if (mustEmpty) await this.detach(movers, existing.partitions);
    } finally {
      for (const [queue, mover] of movers) await this.close(queue, mover);
    }
    if (!mustEmpty) await this.redirect(existing?.partitions, 'hold');
    await this.changes.complete(target);
    if (replaces || !existing) await this.changes.deleteOtherRouters(target.partitions);
  }

  /** Routes what is published to the holding queue. Sends are held, or they would take another route than publishes. */
  private async redirect(partitions: number | undefined, consumers: HoldState['consumers']): Promise<void> {
    await this.holdApps({ consumers, sends: 'hold' });
    await (partitions === undefined ? this.changes.bindHoldingQueue(false) : this.changes.redirectEntry());
  }

  /** Routes new messages to the holding queue, waits for the last old ones, and deletes the queues that are in the way. */
  private async detach(
    movers: ReadonlyMap<string, MessageMover>,
    partitions: number | undefined,
  ): Promise<void> {
    const { name, target, replaces } = this.job;
    const staysPartitioned = partitions !== undefined && target.partitions !== undefined;
    const untilIdle = (period: number): Promise<unknown> =>
      Promise.all([...movers.values()].map((mover) => this.waitUntilIdle(mover, period, replaces)));

    await this.redirect(partitions, 'hold');
    if (partitions !== undefined && !staysPartitioned) await this.changes.bindHoldingQueue(true);
    await untilIdle(replaces && !staysPartitioned ? IDLE_PERIOD : HOLDING_QUEUE_IDLE_PERIOD);
    if (!replaces) return;

    // Asking again makes sure that no app has given up waiting. Partitions are replaced without holding any send.
    await this.holdApps({ consumers: 'hold', sends: staysPartitioned ? 'divert' : 'hold' });
    await untilIdle(0);
    if (partitions === undefined || partitions === target.partitions) {
      for (const [queue, mover] of movers) await deleteMovedQueue(this.deps, queue, mover);
    } else if (!staysPartitioned) {
      await this.deps.maintenance.deleteQueue(name);
    }
  }

  /** Moves the messages into the queue while its consumers run, and then routes new messages there again. */
  private async moveBack(partitions: number | undefined, args: Arguments, isLast: boolean): Promise<number> {
    const { client, maintenance } = this.deps;
    const { name } = this.job;
    const { held, back, unfinished } = this.names;
    const isPartitioned = partitions !== undefined;
    const destination = isPartitioned
      ? ({ kind: 'exchange', name: partitionNames(name).router(partitions) } as const)
      : ({ kind: 'queue', name } as const);
    await client.declare([fanoutExchange(unfinished), fanoutExchange(back)]);
    await client.declare([{ kind: 'binding', source: back, destination, routingKey: '', arguments: {} }]);
    if (isPartitioned) await this.changes.redirectEntry();
    await this.holdApps({ consumers: 'run', sends: 'divert' });

    const limiter = new LengthLimiter(client, brokerQueuesOf({ name, partitions }), args);
    const mover = new MessageMover(client, held, back, 'back', name, limiter.publish);
    try {
      await mover.catchUp(this.options.onProgress.back);
      if (isLast) await this.changes.deleteOtherRouters(partitions);
      if (isLast) await this.changes.deleteOtherPartitions(partitions);
      await limiter.makeRoom();
      await this.holdApps({ consumers: 'run', sends: 'hold' });
      await this.changes.unbindHoldingQueue(isPartitioned);
      await this.waitUntilIdle(mover, HOLDING_QUEUE_IDLE_PERIOD, isLast);
      await this.holdApps({ consumers: 'run', sends: 'hold' });
      await this.waitUntilIdle(mover, 0, isLast);
      // An app cannot list bindings, so it leaves the holding queue, with any that it does not know, to the command.
      if (isLast) await deleteMovedQueue(this.deps, held, mover);
    } finally {
      await this.close(held, mover);
    }
    await maintenance.deleteExchange(back);
    return mover.moved;
  }

  /** Messages that keep arriving are only a danger to a queue that is about to be deleted. */
  private waitUntilIdle(mover: MessageMover, period: number, willBeDeleted: boolean): Promise<void> {
    return waitUntilIdle(mover, this.job.name, period, this.options.despiteSends || !willBeDeleted);
  }

  private async waitForNoConsumers(queues: readonly string[]): Promise<void> {
    const { client } = this.deps;
    const deadline = client.now() + CONSUMERS_GONE_WITHIN;
    for (const queue of queues) {
      while ((await client.inspect(queue)).consumers > 0) {
        if (client.now() > deadline) {
          const problem =
            'it has a consumer that cannot be held. Stop that app, or give it control: true and use --live';
          throw migrationError(this.job.name, problem);
        }
        await client.sleep(POLL_INTERVAL);
      }
    }
  }

  private reportMovedOut(movers: ReadonlyMap<string, MessageMover>): void {
    const moved = [...movers.values()].reduce((sum, mover) => sum + mover.moved, 0);
    this.options.onProgress.out(moved, Math.max(moved, this.job.messages));
  }

  private close(queue: string, mover: MessageMover): Promise<void> {
    const { client, maintenance } = this.deps;
    const exchange = this.names.trial;
    return mover.close(async (unmoved) => {
      await maintenance.deleteExchange(exchange);
      await restoreUnmoved(client, { queue, exchange }, unmoved).finally(() =>
        maintenance.deleteExchange(exchange),
      );
    });
  }
}
