import { RabbitError } from '../../util/errors.js';
import { quote } from '../../message/message.js';
import type { BindingDeclaration, QueueDeclaration, Topology } from '../../topology/declaration.js';
import { migrationNames } from '../../topology/migration-names.js';
import type { Plan } from '../../topology/plan.js';
import type { Difference, Maintenance } from '../../transport/maintenance.js';
import type { AdminClient } from '../admin-client.js';
import { missingDeadLetterTopology } from './dead-letter-topology.js';
import { describePendingMessages } from './pending-messages.js';
import { bindingIdentity, type Inventory } from '../vhost-inventory.js';
import type { LiveInventory, ManagementApi } from '../management-api.js';
import { assertCanMoveMessages, measureQueueBytes } from './safety-checks.js';
import { copyRoutesFor, flattenOptional } from '../required-topology.js';
import { resolveQueueName } from '../queue-name.js';
import { brokerStateOf } from '../drift/broker-state.js';

export interface MigrationDependencies {
  readonly client: AdminClient;
  readonly maintenance: Maintenance;
  /** Without the management API, the migration assumes that the configuration lists every binding of the queue. */
  readonly management?: ManagementApi;
}

/** The remaining work to migrate one queue. It is derived from the broker's state, so a crashed run can be resumed. */
export interface MigrationPlan {
  readonly queue: QueueDeclaration;
  /** How the queue on the broker differs from the configuration. Empty once the old queue has been deleted. */
  readonly differences: readonly Difference[];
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

export async function lockForMigration({ maintenance }: MigrationDependencies, queue: string): Promise<void> {
  if (!(await maintenance.lock(migrationNames(queue).lock))) {
    throw migrationError(queue, 'another migration of it is running. Wait for that one to finish');
  }
}

/** Returns undefined if no migration is needed, and throws if one would be unsafe. The caller must hold the lock. */
export async function planMigration(
  deps: MigrationDependencies,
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

  if (differences.length > 0) assertReplaceable(queue, differences);
  const { messages, consumers } = exists ? await client.inspect(queue.name) : { messages: 0, consumers: 0 };
  if (differences.length > 0) {
    assertNoConsumers(queue.name, consumers);
    await assertNoPendingMessages(deps, { queue, differences });
  }
  const held = isHolding ? (await client.inspect(names.held)).messages : 0;

  const own = [...plan.queues.values()].find(({ name }) => name === queue.name)?.topology ?? [];
  const listed = await configuredBindings(deps, plan, queue);
  const migration = {
    queue,
    differences,
    isResumed,
    mayHoldDeadLetters: mayHoldDeadLetters({ queue, differences }, inventory),
    messages: messages + held,
    prerequisites: [
      ...own.filter(
        (step) => step.kind === 'exchange' || (step.kind === 'check' && step.target.kind === 'exchange'),
      ),
      ...(await missingDeadLetterTopology(brokerState, plan, queue)),
    ],
    ...addUnlistedBindings(listed, inventory, queue.name),
  };
  // Choose the queues whose size in bytes is measured now. Never read the new queue: it may be a stream or auto-delete.
  // An old quorum queue is measured after its messages have moved, because reading it would republish them.
  const canRead = differences.length > 0 && !isOldQueueQuorum(migration);
  const sources = [...(canRead ? [queue.name] : []), ...(isHolding ? [names.held] : [])];
  await assertWithinLengthLimits(deps, migration, sources);
  return migration;
}

/** Returns the value that a setting has on the old queue, which the migration replaces. */
export function oldSetting(
  { queue, differences }: Pick<MigrationPlan, 'queue' | 'differences'>,
  name: string,
): unknown {
  const difference = differences.find(({ setting }) => setting === name);
  if (difference) return difference.found;
  return name === 'auto_delete' ? queue.autoDelete : queue.arguments[name];
}

export function isOldQueueQuorum(change: Pick<MigrationPlan, 'queue' | 'differences'>): boolean {
  return oldSetting(change, 'x-queue-type') === 'quorum';
}

/** Any policy on a quorum queue is assumed to enable at-least-once dead-lettering: not all versions report its keys. */
function mayHoldDeadLetters(
  change: Pick<MigrationPlan, 'queue' | 'differences'>,
  inventory: LiveInventory | undefined,
): boolean {
  const hasPolicy = inventory?.policies.some(
    ({ target }) => target.kind === 'queue' && target.name === change.queue.name,
  );
  return (
    isOldQueueQuorum(change) &&
    (hasPolicy || oldSetting(change, 'x-dead-letter-strategy') === 'at-least-once')
  );
}

export function assertNoConsumers(queue: string, consumers: number): void {
  if (consumers === 0) return;
  throw migrationError(
    queue,
    `it has ${consumers} ${consumers === 1 ? 'consumer' : 'consumers'}. Stop the apps that consume it`,
  );
}

export function migrationError(queue: string, reason: string): RabbitError {
  return new RabbitError('REFUSED', `Cannot migrate queue ${quote(queue)}: ${reason}.`);
}

async function loadInventory(
  { management }: MigrationDependencies,
  queue: string,
): Promise<LiveInventory | undefined> {
  const inventory = await management?.inventory();
  const { lock } = migrationNames(queue);
  if (!inventory || inventory.queues.some(({ name }) => name === lock)) return inventory;
  throw migrationError(queue, 'the management URL and the AMQP connection point to different brokers');
}

function assertReplaceable(queue: QueueDeclaration, differences: readonly Difference[]): void {
  const old = (name: string): unknown => oldSetting({ queue, differences }, name);
  const problem =
    (old('exclusive') === true && 'it is exclusive to another connection. Stop that app') ||
    (old('x-queue-type') === 'stream' &&
      'it is a stream, whose consumers would lose their offsets. Change it with a policy, or give it a new name') ||
    (old('auto_delete') === true &&
      'it is auto-delete, so an interrupted migration would delete it. Drain it and stop its consumers instead');
  if (problem) throw migrationError(queue.name, problem);
}

/** Only ready messages are moved. Unacked messages and pending dead letters would be deleted with the old queue. */
async function assertNoPendingMessages(
  { management }: MigrationDependencies,
  change: Pick<MigrationPlan, 'queue' | 'differences'>,
): Promise<void> {
  if (!management) return;
  const { name } = change.queue;
  const problem = describePendingMessages(await management.pendingMessages(name), isOldQueueQuorum(change));
  if (problem) throw migrationError(name, problem);
}

/** Returns the queue's configured bindings, plus its bindings from those delay ladder exchanges that exist. */
async function configuredBindings(
  { maintenance }: MigrationDependencies,
  plan: Plan,
  { name }: QueueDeclaration,
): Promise<BindingDeclaration[]> {
  const toQueue = (steps: Topology): BindingDeclaration[] =>
    steps
      .filter((step) => step.kind === 'binding')
      .filter(({ destination }) => destination.kind === 'queue' && destination.name === name);
  const bindings = toQueue(plan.topology);
  const settings = plan.routing.queues.get(name);
  const forCopies = settings ? copyRoutesFor(plan, [settings]) : [];
  for (const exit of toQueue([
    ...flattenOptional(plan.ladder.rebind([{ kind: 'queue', name }])),
    ...forCopies,
  ])) {
    if (await maintenance.exists({ kind: 'exchange', name: exit.source })) bindings.push(exit);
  }
  return bindings;
}

function addUnlistedBindings(
  listed: readonly BindingDeclaration[],
  inventory: Inventory | undefined,
  name: string,
): Pick<MigrationPlan, 'bindings' | 'unlistedBindings'> {
  const { held, out, back } = migrationNames(name);
  const found = (inventory?.bindings ?? [])
    .filter(({ destination }) => destination.kind === 'queue' && [name, held].includes(destination.name))
    .filter(({ source }) => source !== out && source !== back)
    .map((binding): BindingDeclaration => ({ ...binding, destination: { kind: 'queue', name } }));
  const unlisted = new Map(found.map((binding) => [bindingIdentity(binding, undefined), binding]));
  for (const binding of listed) unlisted.delete(bindingIdentity(binding, undefined));
  return { bindings: [...listed, ...unlisted.values()], unlistedBindings: [...unlisted.values()] };
}

/** Throws if the messages exceed the new queue's length limits, because it would then drop or reject some of them. */
export async function assertWithinLengthLimits(
  { client, maintenance }: MigrationDependencies,
  migration: MigrationPlan,
  sources: readonly string[],
): Promise<void> {
  const { queue, differences, messages } = migration;
  const {
    'x-max-length': maxLength,
    'x-max-length-bytes': maxBytes,
    'x-overflow': overflow,
    'x-queue-type': type,
  } = queue.arguments;
  // A new queue with `reject-publish` drops nothing, so a resumed migration can fill it as consumers make room.
  if (differences.length === 0 && overflow === 'reject-publish') return;
  // Apps do not consume from the holding queue, so advising the user to drain it would not help.
  const { held, out, back } = migrationNames(queue.name);
  const isHolding = sources.includes(held);
  const advice = isHolding ? 'Raise the limit' : 'Let consumers drain it first, or raise the limit';
  if (typeof maxLength === 'number' && messages > maxLength) {
    throw migrationError(queue.name, `it has ${messages} messages, and maxLength is ${maxLength}. ${advice}`);
  }
  if (typeof maxBytes !== 'number') return;
  let bytes = 0;
  if (isHolding) await assertCanMoveMessages(client, maintenance, queue.name);
  for (const source of sources)
    bytes += await measureQueueBytes(client, { queue: source, exchange: source === held ? out : back }, type);
  if (bytes > maxBytes) {
    throw migrationError(queue.name, `it has ${bytes} bytes, and maxLengthBytes is ${maxBytes}. ${advice}`);
  }
}
