import { type Validated, omitUndefined } from './validate.js';
import { DEFAULT_PREFETCH, resolveConsume } from './consumer-settings.js';
import { firstByKey, type Definition, resolveEntries } from './topology-definitions.js';
import type { ExchangeResolver } from './exchange-resolver.js';
import { type Problems, quote, type ReportProblem } from './problems.js';
import { hasRawDeadLetterExchange } from './raw-queue-arguments.js';
import { parkingQueueDefaults, applyDefaults, resolveQueueType } from './queue-defaults.js';
import { checkConsistency, checkFlowControl, checkPartitions, checkQueueType } from './queue-validation.js';
import type { QueueInput } from './schema.js';
import type { DeadLetterSettings, QueueSettings, QueueType } from './settings.js';
import { child, MAX_DEPTH, type ConfigNode } from './config-node.js';
import { MAX_NAME_BYTES } from './value-schemas.js';

type QueueDefinition = Definition<QueueInput>;

const INSTANCE_SUFFIX_BYTES = 13;

/** Resolves the `queues` section: each queue's own settings, its inherited defaults and its parking queue. */
export class QueueResolver {
  private readonly byKey: ReadonlyMap<string, QueueDefinition>;
  private readonly byName: ReadonlyMap<string, QueueDefinition>;
  /** For each parking queue, by broker name, the queues that park their failed messages in it. */
  private readonly parkingSources = new Map<string, QueueDefinition[]>();
  private readonly types = new Map<QueueDefinition, QueueType>();
  private readonly getsDefaultDeadLetters: (queue: QueueDefinition) => boolean;

  constructor(
    private readonly definitions: readonly QueueDefinition[],
    private readonly defaults: Validated<QueueInput>,
    private readonly exchanges: ExchangeResolver,
    private readonly problems: Problems,
  ) {
    this.byKey = firstByKey(definitions);
    this.getsDefaultDeadLetters = this.deadLetterReceivers(defaults.input.deadLetter);
    this.byName = new Map([...this.byKey.values()].map((queue) => [queue.name, queue]));
    for (const queue of this.byKey.values()) {
      const target = this.parkingName(queue, queue.input.parkIn ?? defaults.input.parkIn);
      if (target === undefined || target === queue.name || queue.input.perInstance) continue;
      const sources = this.parkingSources.get(target) ?? [];
      sources.push(queue);
      this.parkingSources.set(target, sources);
    }
  }

  resolve(declare: boolean): QueueSettings[] {
    const { input, tree } = this.defaults;
    checkConsistency(input, this.reporter(tree));
    this.checkConcurrency(input, this.defaults);
    if (input.deadLetter) this.resolveDeadLetter(input.deadLetter, tree);
    return resolveEntries(this.definitions, (queue) => this.resolveOne(queue, declare), this.problems);
  }

  private resolveOne(queue: QueueDefinition, declare: boolean): QueueSettings {
    const { key, name, input: own, tree } = queue;
    const report = this.reporter(tree);
    const type = this.typeOf(queue);
    const merged = applyDefaults(own, this.defaultsFor(queue), type);
    const perInstance = merged.perInstance ?? false;

    const typeTree = child(tree, 'type') ?? child(this.defaults.tree, 'type');
    if (!typeTree?.rejected) checkQueueType(own, type, report);
    checkConsistency(own, report);
    checkFlowControl(own, report);
    checkPartitions(own, { name, isParking: this.isParkingQueue(queue) }, report);
    if (own.concurrency) this.checkConcurrency(merged, queue);
    this.checkParking(queue, merged);

    const { messageTtl, expires, maxLength, maxLengthBytes, maxAge } = merged;
    const { overflow, maxPriority, deliveryLimit } = merged;
    const deadLetter =
      merged.deadLetter &&
      this.resolveDeadLetter(merged.deadLetter, own.deadLetter ? tree : this.defaults.tree);
    return {
      key,
      name,
      declare: perInstance || (merged.declare ?? declare),
      type,
      durable: !perInstance && (merged.durable ?? true),
      exclusive: perInstance || (merged.exclusive ?? false),
      autoDelete: merged.autoDelete ?? false,
      perInstance,
      ...omitUndefined({ messageTtl, expires, maxLength, maxLengthBytes, maxAge }),
      ...omitUndefined({ overflow, maxPriority, deliveryLimit, partitions: own.partitions }),
      // RabbitMQ rejects single-active-consumer on a stream and a dead-letter strategy on a classic queue, whatever
      // their value.
      ...omitUndefined({
        singleActiveConsumer: type === 'stream' ? undefined : merged.singleActiveConsumer,
        deadLetter:
          deadLetter && type === 'classic'
            ? omitUndefined({ ...deadLetter, strategy: undefined })
            : deadLetter,
      }),
      bindings: this.exchanges.resolveBindings(own.bindings, report),
      arguments: merged.arguments ?? {},
      parkIn: this.parkingName(queue, merged.parkIn),
      consume: resolveConsume(merged),
    };
  }

  private defaultsFor(queue: QueueDefinition): QueueInput {
    const { input } = this.defaults;
    if (this.isParkingQueue(queue)) return parkingQueueDefaults(input);
    return this.getsDefaultDeadLetters(queue) ? { ...input, deadLetter: undefined } : input;
  }

  private deadLetterReceivers(deadLetter: QueueInput['deadLetter']): (queue: QueueDefinition) => boolean {
    if (!deadLetter) return () => false;
    const { exchange, routingKey } = deadLetter;
    if (exchange === '') return ({ key, name }) => [undefined, key, name].includes(routingKey);
    const isOnRoute = this.exchanges.reachableFrom(exchange, routingKey);
    return ({ input }) => input.bindings?.some(isOnRoute) ?? false;
  }

  private isParkingQueue({ name }: QueueDefinition): boolean {
    const { parkIn } = this.defaults.input;
    return this.parkingSources.has(name) || (typeof parkIn === 'string' && this.nameOf(parkIn) === name);
  }

  private typeOf(queue: QueueDefinition, depth = 0): QueueType {
    const known = this.types.get(queue);
    if (known) return known;
    // Store a provisional type first: two queues may park in each other, which would otherwise recurse forever.
    this.types.set(queue, resolveQueueType(queue.input, this.defaults.input.type));
    const sources = depth < MAX_DEPTH ? this.parkingSources.get(queue.name) : undefined;
    const allClassic = sources?.every((source) => this.typeOf(source, depth + 1) === 'classic');
    const inherited = sources ? (allClassic ? 'classic' : 'quorum') : this.defaultsFor(queue).type;
    const type = resolveQueueType(queue.input, inherited);
    this.types.set(queue, type);
    return type;
  }

  private nameOf(keyOrName: string): string {
    return this.byKey.get(keyOrName)?.name ?? keyOrName;
  }

  private parkingName({ name }: QueueDefinition, parkIn: QueueInput['parkIn']): string | undefined {
    if (parkIn === false) return undefined;
    return parkIn === undefined ? `${name}.dlq` : this.nameOf(parkIn);
  }

  private resolveDeadLetter(input: DeadLetterSettings, tree: ConfigNode): DeadLetterSettings {
    const { exchange, routingKey } = input;
    if (hasRawDeadLetterExchange(tree)) return omitUndefined(input);
    if (exchange === '')
      return omitUndefined({ ...input, routingKey: routingKey && this.nameOf(routingKey) });
    const name = this.exchanges.nameOf(exchange, ['deadLetter', 'exchange'], this.reporter(tree));
    return omitUndefined({ ...input, exchange: name });
  }

  private checkConcurrency(
    { concurrency = 0, prefetch = DEFAULT_PREFETCH }: QueueInput,
    { tree }: Validated<unknown>,
  ): void {
    const prefetchTree = child(tree, 'prefetch') ?? child(this.defaults.tree, 'prefetch');
    if (concurrency <= prefetch || prefetchTree?.rejected) return;
    const message = `${concurrency} handlers cannot run with a prefetch of ${prefetch}; raise prefetch`;
    this.problems.addAt(tree, ['concurrency'], message);
  }

  private checkParking(queue: QueueDefinition, { parkIn, perInstance }: QueueInput): void {
    const { name, input, tree } = queue;
    const bytes = Buffer.byteLength(name);
    const maxBytes =
      MAX_NAME_BYTES - (perInstance ? INSTANCE_SUFFIX_BYTES : parkIn !== undefined ? 0 : '.dlq'.length);
    if (bytes > maxBytes && bytes <= MAX_NAME_BYTES) {
      const suffix = perInstance ? "each instance's suffix" : 'the ".dlq" of its parking queue';
      this.problems.addAt(tree, [], `the name is too long to add ${suffix}; shorten it to ${maxBytes} bytes`);
    }
    const target = this.parkingName(queue, parkIn);
    if (perInstance || target === undefined) return;

    const listed = this.byName.get(target);
    const reason =
      (target === name && 'this queue itself') ||
      (listed?.input.type === 'stream' && 'a stream') ||
      (listed?.input.perInstance && 'a perInstance queue') ||
      (parkIn && !listed && target.startsWith('amq.') && 'a name reserved by the broker');
    const owner = parkIn && !input.parkIn ? this.defaults.tree : tree;
    if (reason)
      this.problems.addAt(owner, ['parkIn'], `${quote(target)} is ${reason}; park in another queue`);
  }

  private reporter(tree: ConfigNode): ReportProblem {
    return (path, message) => this.problems.addAt(tree, path, message);
  }
}
