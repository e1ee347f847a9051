import { targetId } from '../../admin/drift/broker-state.js';
import { isBuiltInName, isInternalName } from '../../admin/drift/find-drift.js';
import {
  bindingIdentity,
  compareSettings,
  type ExchangeOrQueue,
  type Inventory,
} from '../../admin/vhost-inventory.js';
import { Configuration } from '../../config/configuration.js';
import { BUILT_IN_EXCHANGES } from '../../config/exchange-resolver.js';
import type { ExchangeConfig, QueueConfig, TopologyConfig } from '../../config/rabbit-config.js';
import { exchangeType } from '../../config/value-schemas.js';
import { quote } from '../../message/message.js';
import {
  type BindingDeclaration,
  NO_DELIVERY_LIMIT,
  type QueueDeclaration,
  type Target,
} from '../../topology/declaration.js';
import { compilePlan, parkingQueue, type Plan } from '../../topology/plan.js';
import { describeDifference } from '../../transport/describe-difference.js';
import { errorMessage } from '../../util/errors.js';
import { describeObject, pluralize } from '../format.js';
import { bindingEntries, exchangeEntry, queueEntry } from './config-entries.js';
import { foldPartitions } from './fold-partitions.js';

type Entry = ExchangeConfig | QueueConfig;

const URL_WITH_PASSWORD = /:\/\/[^\s/@:]*:[^\s/@]*@/;

/**
 * Converts a vhost's definitions to a configuration. Each entry is compiled and compared with the original, and is
 * written with `declare: false` if it would not declare exactly the same exchange or queue.
 */
export class DefinitionsConverter {
  readonly config: TopologyConfig;
  readonly leftOut: string[] = [];
  private readonly exchangeTypes = new Map<string, string | undefined>(BUILT_IN_EXCHANGES);
  private readonly bindings = new Map<string, BindingDeclaration[]>();
  private readonly queues: ReadonlyMap<string, QueueDeclaration>;
  private readonly partitions: ReadonlyMap<string, number>;

  constructor(all: Inventory) {
    const { inventory, partitions } = foldPartitions(all);
    this.partitions = partitions;
    const exchanges = this.userDefined(inventory.exchanges);
    this.queues = this.userDefined(inventory.queues);
    for (const { name, type } of exchanges.values()) this.exchangeTypes.set(name, type);
    const unlistedExchanges = this.groupBindings(inventory.bindings, exchanges);
    this.config = {
      exchanges: Object.fromEntries([
        ...[...exchanges.values()].flatMap((found) =>
          this.verifiedEntry(found, exchangeEntry(found, this.exchangeTypes)),
        ),
        ...unlistedExchanges.map((name) => [name, this.undeclaredEntry({ kind: 'exchange', name })]),
      ]) as TopologyConfig['exchanges'],
      queues: Object.fromEntries([...this.queues.values()].flatMap((queue) => this.convertQueue(queue))),
    };
  }

  private userDefined<T extends ExchangeOrQueue>(objects: readonly T[]): Map<string, T> {
    const internal = objects.filter(({ name }) => isInternalName(name));
    if (internal[0])
      this.leftOut.push(`${pluralize(internal.length, internal[0].kind)} that nestjs-warren creates itself`);
    for (const object of objects) {
      if (isBuiltInName(object.name))
        this.leftOut.push(`${describeObject(object)}, which is built into RabbitMQ`);
    }
    const own = objects.filter(({ name }) => !isInternalName(name) && !isBuiltInName(name));
    return new Map(own.map((object) => [object.name, object]));
  }

  /** Groups bindings by destination. Returns exchanges that only bindings name (`rabbitmqctl` omits internal ones). */
  private groupBindings(
    all: readonly BindingDeclaration[],
    exchanges: ReadonlyMap<string, unknown>,
  ): string[] {
    const unlistedExchanges: string[] = [];
    for (const binding of all) {
      const { source, destination } = binding;
      if (source === '' || isInternalName(source) || isInternalName(destination.name)) continue;
      for (const name of destination.kind === 'exchange' ? [source, destination.name] : [source]) {
        if (this.exchangeTypes.has(name)) continue;
        this.exchangeTypes.set(name, undefined);
        unlistedExchanges.push(name);
        this.leftOut.push(`the settings of exchange ${quote(name)}, which is not in the export`);
      }
      const group = this.bindings.get(targetId(destination)) ?? [];
      group.push(binding);
      if ((destination.kind === 'queue' ? this.queues : exchanges).has(destination.name)) {
        this.bindings.set(targetId(destination), group);
      } else {
        this.leftOut.push(`the binding from exchange ${quote(source)} to ${describeObject(destination)}`);
      }
    }
    return unlistedExchanges;
  }

  private convertQueue(queue: QueueDeclaration): [string, QueueConfig][] {
    const source = queue.name.endsWith('.dlq') ? this.queues.get(queue.name.slice(0, -4)) : undefined;
    const isParking = source !== undefined && isSafeParkingQueue(queue);
    if (isParking && !this.bindings.has(targetId(queue))) {
      const type = source.arguments['x-queue-type'] === 'classic' ? 'classic' : 'quorum';
      if (compareSettings(parkingQueue(queue.name, type), queue).length === 0) return [];
    }
    const dlq = this.queues.get(`${queue.name}.dlq`);
    return this.verifiedEntry(queue, queueEntry(queue, this.exchangeTypes)).map(([name, entry]) => [
      name,
      {
        ...entry,
        ...(this.partitions.has(name) && {
          partitions: this.partitions.get(name),
          singleActiveConsumer: undefined,
        }),
        // Omit `deliveryLimit`, because the library sets this limit on parking queues automatically.
        ...(isParking && { deliveryLimit: undefined }),
        ...(dlq && !isSafeParkingQueue(dlq) && { parkIn: `${name}.parked` }),
      },
    ]);
  }

  /** Returns the entry with its bindings if it is exact, else a `declare: false` entry, or none for an invalid name. */
  private verifiedEntry<T extends Entry>(object: ExchangeOrQueue, settings: T): [string, T][] {
    const bindings = bindingEntries(this.bindings.get(targetId(object)) ?? [], this.exchangeTypes);
    const entry = { ...settings, ...(bindings.length > 0 && { bindings }) };
    const mismatch = this.findMismatch(object, entry);
    if (mismatch === undefined) return [[object.name, entry]];
    const undeclared = this.undeclaredEntry(object) as T;
    const isNameable = typeof this.compile(object, undeclared) !== 'string';
    const what = isNameable
      ? `the settings and bindings of ${describeObject(object)}`
      : describeObject(object);
    this.leftOut.push(`${what}: ${mismatch}`);
    return isNameable ? [[object.name, undeclared]] : [];
  }

  private findMismatch(object: ExchangeOrQueue, entry: Entry): string | undefined {
    const bindings = this.bindings.get(targetId(object)) ?? [];
    if (URL_WITH_PASSWORD.test(JSON.stringify([object.arguments, bindings])))
      return 'they contain a password';
    const plan = this.compile(object, entry);
    if (typeof plan === 'string') return plan;
    const [difference] = plan.topology
      .filter((step) => step.kind === 'queue' || step.kind === 'exchange')
      .filter((step) => targetId(step) === targetId(object))
      .flatMap((step) => compareSettings(step, object));
    if (difference) return describeDifference(difference);
    const identity = (binding: BindingDeclaration): string =>
      bindingIdentity(
        binding,
        this.exchangeTypes.get(binding.source) ?? ('x-match' in binding.arguments ? 'headers' : 'topic'),
      );
    const written = new Set(plan.topology.filter((step) => step.kind === 'binding').map(identity));
    const lost = bindings.find((binding) => !written.has(identity(binding)));
    return lost && `the configuration cannot express the ${describeObject(lost)}`;
  }

  /** Compiles a configuration that has only this entry. Returns the first validation error if it is invalid. */
  private compile({ kind, name }: Target, entry: Entry): Plan | string {
    const { bindings = [], alternateExchange, deadLetter } = entry as ExchangeConfig & QueueConfig;
    const others = [
      ...bindings.map(({ exchange }) => exchange),
      alternateExchange,
      deadLetter && deadLetter.exchange,
    ]
      .flatMap((other) => other || [])
      .map((other): [string, Entry] => [other, this.undeclaredEntry({ kind: 'exchange', name: other })]);
    const config = {
      exchanges: Object.fromEntries(kind === 'exchange' ? [...others, [name, entry]] : others),
      queues: kind === 'queue' ? { [name]: entry } : {},
    } as TopologyConfig;
    try {
      return compilePlan(Configuration.load({ config }, { connectionOptional: true }).settings, '');
    } catch (error) {
      const [first = '', problem = first] = errorMessage(error).split('\n');
      return problem;
    }
  }

  private undeclaredEntry({ kind, name }: Target): Entry {
    const { data: type } = exchangeType.safeParse(
      kind === 'exchange' ? this.exchangeTypes.get(name) : undefined,
    );
    return { declare: false, type: type as ExchangeConfig['type'] };
  }
}

/** Whether the queue is safe for parking: listing its messages cannot auto-delete it or exceed a delivery limit. */
function isSafeParkingQueue({ autoDelete, arguments: args }: QueueDeclaration): boolean {
  if (args['x-queue-type'] === 'classic') return !autoDelete;
  return args['x-delivery-limit'] === NO_DELIVERY_LIMIT['x-delivery-limit'];
}
