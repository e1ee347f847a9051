import { quote } from '../../message/message.js';
import type {
  BindingDeclaration,
  Declaration,
  QueueDeclaration,
  Topology,
} from '../../topology/declaration.js';
import { migrationNames } from '../../topology/migration-names.js';
import { isPartitionObject, partitionNames } from '../../topology/partition-names.js';
import { queueFedBy } from '../../topology/partitions.js';
import type { Plan } from '../../topology/plan.js';
import { RabbitError } from '../../util/errors.js';
import type { BrokerAccess } from '../admin-client.js';
import { type BrokerState, brokerStateOf, targetId } from '../drift/broker-state.js';
import type { LiveInventory } from '../management-api.js';
import { resolveQueueName } from '../queue-name.js';
import { copyRoutesFor, flattenOptional } from '../required-topology.js';
import { bindingIdentity, type Inventory } from '../vhost-inventory.js';
import { missingDeadLetterTopology } from './dead-letter-topology.js';
import { isOldQueueQuorum, oldSetting, type QueueChange } from './queue-change.js';
import {
  assertNoConsumers,
  assertNoPendingMessages,
  assertReplaceable,
  assertWithinLengthLimits,
  migrationError,
} from './safety-checks.js';

/** The remaining work to migrate one queue. It is derived from the broker's state, so a crashed run can be resumed. */
export interface MigrationPlan extends QueueChange {
  readonly isResumed: boolean;
  /** Whether the old queue may still hold dead letters that no queue accepted (at-least-once dead-lettering). */
  readonly mayHoldDeadLetters: boolean;
  /** The number of ready messages in the queue and in the migration's temporary holding queue. */
  readonly messages: number;
  /** What must be declared first: the exchanges that the new queue is bound to, and its dead-letter targets. */
  readonly prerequisites: Topology;
  readonly bindings: readonly BindingDeclaration[];
  /** The subset of `bindings` that exists on the broker but is not in the configuration. */
  readonly unlistedBindings: readonly BindingDeclaration[];
}

/** Returns the queue with this key or name, preceded by its parking queue, whose type depends on the queue's type. */
export function queuesToMigrate(plan: Plan, keyOrName: string): QueueDeclaration[] {
  const name = resolveQueueName(plan, keyOrName);
  const all = [...plan.topology, ...[...plan.queues.values()].flatMap(({ parking }) => parking)];
  const find = (wanted: string | undefined): QueueDeclaration | undefined =>
    all.filter((step) => step.kind === 'queue').find((step) => step.name === wanted);
  const queue = find(name);
  if (queue && !queue.exclusive) {
    const parking = find(plan.routing.queues.get(name)?.parkIn);
    return parking && !parking.exclusive ? [parking, queue] : [queue];
  }
  const reason = queue
    ? 'is exclusive, so it is recreated whenever its app connects. Restart the app instead'
    : plan.routing.hasQueue(name)
      ? 'has declare: false, so this file does not define it. Use the file of the service that declares it'
      : 'is not in the configuration. Pass the key or the name of a configured queue';
  throw new RabbitError('INVALID_CONFIG', `Queue ${quote(keyOrName)} ${reason}.`);
}

export async function lockForMigration({ maintenance }: BrokerAccess, queue: string): Promise<void> {
  if (!(await maintenance.lock(migrationNames(queue).lock))) {
    throw migrationError(queue, 'another migration of it is running. Wait for that one to finish');
  }
}

/** Returns undefined if no migration is needed, and throws if one would be unsafe. The caller must hold the lock. */
export async function planMigration(
  deps: BrokerAccess,
  plan: Plan,
  queue: QueueDeclaration,
): Promise<MigrationPlan | undefined> {
  const { client, maintenance } = deps;
  const names = migrationNames(queue.name);
  const inventory = await loadInventory(deps, queue.name);
  const brokerState = inventory ? brokerStateOf(inventory) : maintenance;
  const exists = await brokerState.exists(queue);
  const differences = exists ? await brokerState.differences(queue) : [];
  const isHolding = await brokerState.exists({ kind: 'queue', name: names.held });
  const isResumed = isHolding || (await brokerState.exists({ kind: 'exchange', name: names.back }));
  if (differences.length === 0 && !isResumed) return undefined;

  const change = { queue, differences };
  if (differences.length > 0) assertReplaceable(change);
  const { messages, consumers } = exists ? await client.inspect(queue.name) : { messages: 0, consumers: 0 };
  if (differences.length > 0) {
    assertNoConsumers(queue.name, consumers);
    await assertNoPendingMessages(deps, change);
  }
  const held = isHolding ? (await client.inspect(names.held)).messages : 0;

  // Any policy is assumed to enable at-least-once dead-lettering, since not all versions report a policy's keys.
  const isAtLeastOnce =
    inventory?.policies.some(({ target }) => targetId(target) === targetId(queue)) ||
    oldSetting(change, 'x-dead-letter-strategy') === 'at-least-once';
  const migration = {
    ...change,
    isResumed,
    mayHoldDeadLetters: isOldQueueQuorum(change) && isAtLeastOnce,
    messages: messages + held,
    prerequisites: await prerequisitesOf(brokerState, plan, queue),
    ...(await findBindings(deps, plan, queue.name, inventory)),
  };
  // Choose the queues whose size in bytes is measured now. Never read the new queue: it may be a stream or auto-delete.
  // An old quorum queue is measured after its messages have moved, because reading it would republish them.
  const canRead = differences.length > 0 && !isOldQueueQuorum(migration);
  const sources = [...(canRead ? [queue.name] : []), ...(isHolding ? [names.held] : [])];
  await assertWithinLengthLimits(deps, migration, sources);
  return migration;
}

export async function prerequisitesOf(
  broker: BrokerState,
  plan: Plan,
  queue: QueueDeclaration,
): Promise<Topology> {
  const own = [...plan.queues.values()].find(({ name }) => name === queue.name)?.topology ?? [];
  const isSource = (step: Declaration): boolean => {
    const target = step.kind === 'check' ? step.target : step;
    return target.kind === 'exchange' && !isPartitionObject(target.name);
  };
  return [...own.filter(isSource), ...(await missingDeadLetterTopology(broker, plan, queue))];
}

/** Lists the bindings that feed a queue. Each has the queue as its destination, even if the queue is partitioned. */
export async function findBindings(
  deps: BrokerAccess,
  plan: Plan,
  name: string,
  inventory: Inventory | undefined,
): Promise<Pick<MigrationPlan, 'bindings' | 'unlistedBindings'>> {
  return addUnlistedBindings(await configuredBindings(deps, plan, name), inventory, name);
}

export async function loadInventory(deps: BrokerAccess, queue: string): Promise<LiveInventory | undefined> {
  const inventory = await deps.management?.inventory();
  const { lock } = migrationNames(queue);
  if (!inventory || inventory.queues.some(({ name }) => name === lock)) return inventory;
  throw migrationError(queue, 'the management URL and the AMQP connection point to different brokers');
}

/** Returns the queue's configured bindings, plus its bindings from those delay ladder exchanges that exist. */
async function configuredBindings(
  { maintenance }: BrokerAccess,
  plan: Plan,
  name: string,
): Promise<BindingDeclaration[]> {
  const toQueue = (steps: Topology): BindingDeclaration[] =>
    steps
      .filter((step) => step.kind === 'binding')
      .filter((step) => queueFedBy(step) === name)
      .map((step) => ({ ...step, destination: { kind: 'queue', name } }));
  const bindings = toQueue(plan.topology);
  const settings = plan.routing.queues.get(name);
  const forCopies = settings ? copyRoutesFor(plan, [settings]) : [];
  const fromLadder = flattenOptional(plan.ladder.rebind([{ kind: 'queue', name }]));
  for (const binding of toQueue([...fromLadder, ...forCopies])) {
    if (await maintenance.exists({ kind: 'exchange', name: binding.source })) bindings.push(binding);
  }
  return bindings;
}

/** Adds the queue's bindings that only exist on the broker. Without the management API, none of those are found. */
function addUnlistedBindings(
  listed: readonly BindingDeclaration[],
  inventory: Inventory | undefined,
  name: string,
): Pick<MigrationPlan, 'bindings' | 'unlistedBindings'> {
  const { held, out, back, trial } = migrationNames(name);
  const found = (inventory?.bindings ?? [])
    .filter((binding) => queueFedBy(binding) === name || queueFedBy(binding) === held)
    .filter(({ source }) => ![out, back, trial, partitionNames(name).entry].includes(source))
    .map((binding): BindingDeclaration => ({ ...binding, destination: { kind: 'queue', name } }));
  const unlisted = new Map(found.map((binding) => [bindingIdentity(binding, undefined), binding]));
  for (const binding of listed) unlisted.delete(bindingIdentity(binding, undefined));
  return { bindings: [...listed, ...unlisted.values()], unlistedBindings: [...unlisted.values()] };
}
