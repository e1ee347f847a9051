import type { BindingDeclaration, Target, Topology } from '../../topology/declaration.js';
import { controlNames } from '../../topology/control-topology.js';
import { isLadderExchange } from '../../topology/delay-ladder.js';
import { isMigrationName, isReadLockName, migrationNames } from '../../topology/migration-names.js';
import { isPartitionObject } from '../../topology/partition-names.js';
import type { Plan } from '../../topology/plan.js';
import type { Difference } from '../../transport/maintenance.js';
import { RabbitError } from '../../util/errors.js';
import type { ProgressCallback } from '../admin-client.js';
import { isCanaryName } from '../doctor/canary-topology.js';
import type { RequiredTopology } from '../required-topology.js';
import { bindingIdentity, type ExchangeOrQueue, type Inventory } from '../vhost-inventory.js';
import { type BrokerState, targetId } from './broker-state.js';

/** One difference between the topology on the broker and the configuration file. */
export type Drift =
  | ({ readonly problem: 'missing' | 'extra' } & (Target | BindingDeclaration))
  | ({ readonly problem: 'different'; readonly differences: readonly Difference[] } & Target)
  | ({ readonly problem: 'migrating' } & Target);

export interface ExpectedTopology extends RequiredTopology {
  /** The declarations that must already exist. With `declare: false`, that includes the `onDemand` ones. */
  readonly mustExist: Topology;
}

/** Finds missing or different exchanges and queues. `uncompared` lists those that the user is not allowed to check. */
export async function findObjectDrift(
  brokerState: BrokerState,
  { atStartup, onDemand, mustExist }: ExpectedTopology,
  onProgress?: ProgressCallback,
): Promise<{ drift: Drift[]; uncompared: Target[] }> {
  const required = new Set(exchangesAndQueues(mustExist).map(targetId));
  const objects = new Map(
    exchangesAndQueues([...atStartup, ...onDemand]).map((object) => [targetId(object), object]),
  );
  const drift: Drift[] = [];
  const uncompared: Target[] = [];
  const compare = (wanted: ExchangeOrQueue): Promise<Difference[]> =>
    brokerState.differences(wanted).catch((error: unknown) => {
      if (!(error instanceof RabbitError && error.code === 'ACCESS_REFUSED')) throw error;
      uncompared.push({ kind: wanted.kind, name: wanted.name });
      return [];
    });

  let done = 0;
  for (const [id, object] of objects) {
    const target: Target = { kind: object.kind, name: object.name };
    if (!(await brokerState.exists(target))) {
      if (required.has(id)) drift.push({ problem: 'missing', ...target });
    } else if (hasSettings(object)) {
      const differences = await compare(object);
      if (differences.length > 0) drift.push({ problem: 'different', ...target, differences });
    }
    const held: Target = { kind: 'queue', name: migrationNames(target.name).held };
    if (target.kind === 'queue' && !isLadderExchange(target.name) && (await brokerState.exists(held))) {
      drift.push({ problem: 'migrating', ...target });
    }
    onProgress?.(++done, objects.size);
  }
  return { drift, uncompared };
}

/** Finds missing bindings, and unconfigured bindings to an exchange or queue that the configuration declares. */
export function findBindingDrift(inventory: Inventory, { atStartup, mustExist }: ExpectedTopology): Drift[] {
  const types = new Map(inventory.exchanges.map(({ name, type }) => [name, type]));
  const byIdentity = (steps: Topology): Map<string, BindingDeclaration> => {
    const bindings = steps.filter((step) => step.kind === 'binding');
    return new Map(bindings.map((binding) => [bindingIdentity(binding, types.get(binding.source)), binding]));
  };
  const wanted = byIdentity(mustExist);
  const found = byIdentity(inventory.bindings);
  const owned = new Set(exchangesAndQueues(atStartup).filter(hasSettings).map(targetId));
  const isExtra = ([id, { source, destination }]: [string, BindingDeclaration]): boolean =>
    !wanted.has(id) && owned.has(targetId(destination)) && !isInternalName(source);
  return [
    ...[...wanted]
      .filter(([id]) => !found.has(id))
      .map(([, binding]): Drift => ({ problem: 'missing', ...binding })),
    ...[...found].filter(isExtra).map(([, binding]): Drift => ({ problem: 'extra', ...binding })),
  ];
}

/** Finds exchanges and queues that are not in the configuration and were not created by this library or by RabbitMQ. */
export function findExtraObjects(
  { exchanges, queues }: Inventory,
  { routing, settings, topology }: Plan,
): Drift[] {
  const partitionObjects = new Set(
    exchangesAndQueues(topology)
      .map(({ name }) => name)
      .filter(isPartitionObject),
  );
  const control = Object.values(controlNames(settings.prefix));
  return [
    ...exchanges.filter(({ name }) => !routing.exchanges.has(name)),
    ...queues.filter(({ name, exclusive }) => !exclusive && !routing.hasQueue(name)),
  ]
    .filter(({ name }) => !isBuiltInName(name) && !isInternalName(name) && !control.includes(name))
    .filter(({ name }) => !partitionObjects.has(name))
    .map(({ kind, name }) => ({ problem: 'extra', kind, name }));
}

/** Returns a predicate that is true when a drift is only a missing optional object, which apps can run without. */
export function createOptionalDriftFilter({ optional }: RequiredTopology): (found: Drift) => boolean {
  const identify = (step: Target | BindingDeclaration): string =>
    step.kind === 'binding' ? bindingIdentity(step, undefined) : targetId(step);
  const bindings = optional.filter((step) => step.kind === 'binding');
  const ids = new Set([...exchangesAndQueues(optional), ...bindings].map(identify));
  return (found) => found.problem === 'missing' && ids.has(identify(found));
}

export function exchangesAndQueues(topology: Topology): (ExchangeOrQueue | Target)[] {
  return topology.flatMap((step): (ExchangeOrQueue | Target)[] => {
    if (step.kind === 'check') return [step.target];
    return step.kind === 'queue' || step.kind === 'exchange' ? [step] : [];
  });
}

export function isBuiltInName(name: string): boolean {
  return name === '' || name.startsWith('amq.');
}

export function isInternalName(name: string): boolean {
  return isLadderExchange(name) || isMigrationName(name) || isReadLockName(name) || isCanaryName(name);
}

function hasSettings(object: ExchangeOrQueue | Target): object is ExchangeOrQueue {
  return 'arguments' in object;
}
