import { migrationNames } from '../../topology/migration-names.js';
import { partitionNames } from '../../topology/partition-names.js';
import type { Plan } from '../../topology/plan.js';
import type { BrokerAccess } from '../admin-client.js';
import { findBindings, loadInventory, type MigrationPlan, prerequisitesOf } from './migration-plan.js';
import {
  type ExistingQueue,
  existingQueuesOf,
  findExistingQueue,
  layoutOf,
  type QueueLayout,
} from './queue-layout.js';
import {
  assertNoConsumers,
  assertNoPendingMessages,
  assertReplaceable,
  migrationError,
} from './safety-checks.js';

/** The work of a `LiveMigration`. For a partitioned queue, `queue` has the queue's name and its partitions' arguments. */
export interface LiveMigrationPlan extends MigrationPlan {
  readonly plan: Plan;
  readonly name: string;
  readonly existing: ExistingQueue | undefined;
  readonly target: QueueLayout;
  /** False if the existing queue stays, and only gets back its messages and bindings. */
  readonly replaces: boolean;
  /** True if an app runs it because the command has died. It then deletes no queue. */
  readonly isRecovery: boolean;
}

/** Whether this queue needs a `LiveMigration` even with its apps stopped: it has partitions, or one was interrupted. */
export async function needsLiveMigration(
  { maintenance }: BrokerAccess,
  plan: Plan,
  name: string,
): Promise<boolean> {
  return (
    plan.routing.queues.get(name)?.partitions !== undefined ||
    (await maintenance.exists({ kind: 'exchange', name: migrationNames(name).unfinished })) ||
    (await maintenance.exists({ kind: 'exchange', name: partitionNames(name).entry }))
  );
}

/** Returns undefined if no migration is needed, and throws if one would be unsafe. The caller must hold the lock. */
export async function planLiveMigration(
  deps: BrokerAccess,
  plan: Plan,
  name: string,
  { appsRun }: { appsRun: boolean },
): Promise<LiveMigrationPlan | undefined> {
  const { client, maintenance } = deps;
  const { held, back, unfinished } = migrationNames(name);
  const existing = await findExistingQueue(maintenance, plan, name, 'all');
  const replaces = existing !== undefined && existing.differences.length > 0;
  const isHolding = await maintenance.exists({ kind: 'queue', name: held });
  const isResumed =
    isHolding ||
    (await maintenance.exists({ kind: 'exchange', name: back })) ||
    (await maintenance.exists({ kind: 'exchange', name: unfinished }));
  if (!replaces && !isResumed) return undefined;

  const job = await describe(deps, plan, name, existing, plan.routing.queues.get(name)?.partitions);
  if (replaces) assertReplaceable(job);
  let messages = isHolding ? (await client.inspect(held)).messages : 0;
  let hasConsumers = false;
  const sources = existing ? await existingQueuesOf(maintenance, name, existing.partitions) : [];
  for (const queue of sources) {
    const counts = await client.inspect(queue);
    messages += counts.messages;
    hasConsumers ||= counts.consumers > 0;
    if (replaces && !appsRun) assertNoConsumers(name, counts.consumers);
  }
  if (replaces) await assertNothingPending(deps, job, sources, appsRun);
  // Consumers make room as the messages move back. Without any, all must fit, even if they share one partition.
  const { 'x-max-length': maxLength } = job.queue.arguments;
  if (replaces && !hasConsumers && !isResumed && typeof maxLength === 'number' && messages > maxLength) {
    const advice = 'Let consumers drain it first, or raise the limit';
    throw migrationError(name, `it has ${messages} messages, and maxLength is ${maxLength}. ${advice}`);
  }
  const prerequisites = await prerequisitesOf(maintenance, plan, job.queue);
  return { ...job, replaces, isResumed, messages, prerequisites, isRecovery: false };
}

/** Throws if one of the old queues has messages that cannot be moved, such as dead letters that no queue has accepted. */
export async function assertNothingPending(
  deps: BrokerAccess,
  job: LiveMigrationPlan,
  queues: readonly string[],
  allowUnacked: boolean,
): Promise<void> {
  for (const { name, unacked, pendingDeadLetters } of (await deps.management?.queueStates()) ?? [])
    if (queues.includes(name) && (pendingDeadLetters > 0 || (unacked > 0 && !allowUnacked)))
      await assertNoPendingMessages(deps, { ...job, queue: { ...job.queue, name } }, allowUnacked);
}

/** Plans how an app puts the messages back: into the queue as it exists, or as the app configures it if it is gone. */
export async function planRecovery(deps: BrokerAccess, plan: Plan, name: string): Promise<LiveMigrationPlan> {
  const existing = await findExistingQueue(deps.maintenance, plan, name, 'first');
  return describe(deps, plan, name, existing, (existing ?? plan.routing.queues.get(name))?.partitions);
}

async function describe(
  deps: BrokerAccess,
  plan: Plan,
  name: string,
  existing: ExistingQueue | undefined,
  partitions: number | undefined,
): Promise<LiveMigrationPlan> {
  const target = layoutOf(plan, name, partitions);
  return {
    plan,
    name,
    existing,
    target,
    queue: { ...target.queues[0]!, name },
    differences: existing?.differences ?? [],
    ...(await findBindings(deps, plan, name, await loadInventory(deps, name))),
    replaces: false,
    isRecovery: true,
    isResumed: true,
    mayHoldDeadLetters: false,
    messages: 0,
    prerequisites: [],
  };
}
