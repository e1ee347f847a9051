import { type Checked, defined } from './check.js';
import { DEFAULT_PREFETCH, resolveConsume } from './consume.js';
import { byKey, type Definition, resolveEach } from './definitions.js';
import type { Exchanges } from './exchanges.js';
import { type Problems, quote, type Report } from './problems.js';
import { isLiftedDeadLetter } from './queue-arguments.js';
import { forParkingQueue, inherit, typeOf } from './queue-defaults.js';
import { checkConsistency, checkFlowControl, checkType } from './queue-rules.js';
import type { StatedQueue } from './schema.js';
import type { DeadLetterSettings, QueueSettings, QueueType } from './settings.js';
import { child, MAX_DEPTH, type Tree } from './tree.js';
import { MAX_NAME_BYTES } from './values.js';

type Queue = Definition<StatedQueue>;

const INSTANCE_SUFFIX_BYTES = 13;

/** The queues of a configuration: each one's own settings, those it inherits, and where it parks. */
export class Queues {
  private readonly first: ReadonlyMap<string, Queue>;
  private readonly byName: ReadonlyMap<string, Queue>;
  /** The queues that park in a queue, by its name. */
  private readonly sources = new Map<string, Queue[]>();
  private readonly types = new Map<Queue, QueueType>();
  private readonly getsDefaultDeadLetters: (queue: Queue) => boolean;

  constructor(
    private readonly definitions: readonly Queue[],
    private readonly defaults: Checked<StatedQueue>,
    private readonly exchanges: Exchanges,
    private readonly problems: Problems,
  ) {
    this.first = byKey(definitions);
    this.getsDefaultDeadLetters = this.receiversOf(defaults.stated.deadLetter);
    this.byName = new Map([...this.first.values()].map((queue) => [queue.name, queue]));
    for (const queue of this.first.values()) {
      const target = this.parkingName(queue, queue.stated.parkIn ?? defaults.stated.parkIn);
      if (target === undefined || target === queue.name || queue.stated.perInstance) continue;
      const sources = this.sources.get(target) ?? [];
      sources.push(queue);
      this.sources.set(target, sources);
    }
  }

  resolve(declare: boolean): QueueSettings[] {
    const { stated, tree } = this.defaults;
    checkConsistency(stated, this.reporter(tree));
    this.checkConcurrency(stated, this.defaults);
    if (stated.deadLetter) this.deadLetter(stated.deadLetter, tree);
    return resolveEach(this.definitions, (queue) => this.resolveOne(queue, declare), this.problems);
  }

  private resolveOne(queue: Queue, declare: boolean): QueueSettings {
    const { key, name, stated: own, tree } = queue;
    const report = this.reporter(tree);
    const type = this.typeOf(queue);
    const all = inherit(own, this.defaultsFor(queue), type);
    const perInstance = all.perInstance ?? false;

    const typeTree = child(tree, 'type') ?? child(this.defaults.tree, 'type');
    if (!typeTree?.rejected) checkType(own, type, report);
    checkConsistency(own, report);
    checkFlowControl(own, report);
    if (own.concurrency) this.checkConcurrency(all, queue);
    this.checkParking(queue, all);

    const { messageTtl, expires, maxLength, maxLengthBytes, overflow, maxPriority, deliveryLimit, maxAge } =
      all;
    const deadLetter =
      all.deadLetter && this.deadLetter(all.deadLetter, own.deadLetter ? tree : this.defaults.tree);
    return {
      key,
      name,
      declare: perInstance || (all.declare ?? declare),
      type,
      durable: !perInstance && (all.durable ?? true),
      exclusive: perInstance || (all.exclusive ?? false),
      autoDelete: all.autoDelete ?? false,
      perInstance,
      ...defined({
        messageTtl,
        expires,
        maxLength,
        maxLengthBytes,
        overflow,
        maxPriority,
        deliveryLimit,
        maxAge,
      }),
      // The broker refuses these two arguments by name, even where the value asks for nothing.
      ...defined({
        singleActiveConsumer: type === 'stream' ? undefined : all.singleActiveConsumer,
        deadLetter:
          deadLetter && type === 'classic' ? defined({ ...deadLetter, strategy: undefined }) : deadLetter,
      }),
      bindings: this.exchanges.bindings(own.bindings, report),
      arguments: all.arguments ?? {},
      parkIn: this.parkingName(queue, all.parkIn),
      consume: resolveConsume(all),
    };
  }

  private defaultsFor(queue: Queue): StatedQueue {
    const { stated } = this.defaults;
    if (this.isParkingQueue(queue)) return forParkingQueue(stated);
    return this.getsDefaultDeadLetters(queue) ? { ...stated, deadLetter: undefined } : stated;
  }

  private receiversOf(deadLetter: StatedQueue['deadLetter']): (queue: Queue) => boolean {
    if (!deadLetter) return () => false;
    const { exchange, routingKey } = deadLetter;
    if (exchange === '') return ({ key, name }) => [undefined, key, name].includes(routingKey);
    const isOnRoute = this.exchanges.routeFrom(exchange, routingKey);
    return ({ stated }) => stated.bindings?.some(isOnRoute) ?? false;
  }

  private isParkingQueue({ name }: Queue): boolean {
    const { parkIn } = this.defaults.stated;
    return this.sources.has(name) || (typeof parkIn === 'string' && this.nameOf(parkIn) === name);
  }

  private typeOf(queue: Queue, depth = 0): QueueType {
    const known = this.types.get(queue);
    if (known) return known;
    // Stands in while the sources are asked, since queues may park in each other.
    this.types.set(queue, typeOf(queue.stated, this.defaults.stated.type));
    const sources = depth < MAX_DEPTH ? this.sources.get(queue.name) : undefined;
    const allClassic = sources?.every((source) => this.typeOf(source, depth + 1) === 'classic');
    const inherited = sources ? (allClassic ? 'classic' : 'quorum') : this.defaultsFor(queue).type;
    const type = typeOf(queue.stated, inherited);
    this.types.set(queue, type);
    return type;
  }

  private nameOf(keyOrName: string): string {
    return this.first.get(keyOrName)?.name ?? keyOrName;
  }

  private parkingName({ name }: Queue, parkIn: StatedQueue['parkIn']): string | undefined {
    if (parkIn === false) return undefined;
    return parkIn === undefined ? `${name}.dlq` : this.nameOf(parkIn);
  }

  private deadLetter(stated: DeadLetterSettings, tree: Tree): DeadLetterSettings {
    const { exchange, routingKey } = stated;
    if (isLiftedDeadLetter(tree)) return defined(stated);
    if (exchange === '') return defined({ ...stated, routingKey: routingKey && this.nameOf(routingKey) });
    const name = this.exchanges.nameOf(exchange, ['deadLetter', 'exchange'], this.reporter(tree));
    return defined({ ...stated, exchange: name });
  }

  private checkConcurrency(
    { concurrency = 0, prefetch = DEFAULT_PREFETCH }: StatedQueue,
    { tree }: Checked<unknown>,
  ): void {
    const prefetchTree = child(tree, 'prefetch') ?? child(this.defaults.tree, 'prefetch');
    if (concurrency <= prefetch || prefetchTree?.rejected) return;
    const message = `only ${prefetch} messages are held at once, so ${concurrency} handlers cannot run; raise prefetch`;
    this.problems.addAt(tree, ['concurrency'], message);
  }

  private checkParking(queue: Queue, { parkIn, perInstance }: StatedQueue): void {
    const { name, stated, tree } = queue;
    const bytes = Buffer.byteLength(name);
    const room =
      MAX_NAME_BYTES - (perInstance ? INSTANCE_SUFFIX_BYTES : parkIn !== undefined ? 0 : '.dlq'.length);
    if (bytes > room && bytes <= MAX_NAME_BYTES) {
      const suffix = perInstance ? "each instance's suffix" : 'the ".dlq" of its parking queue';
      this.problems.addAt(tree, [], `the name leaves no room for ${suffix}; shorten it to ${room} bytes`);
    }
    const target = this.parkingName(queue, parkIn);
    if (perInstance || target === undefined) return;

    const listed = this.byName.get(target);
    const unfit =
      (target === name && 'this queue itself') ||
      (listed?.stated.type === 'stream' && 'a stream') ||
      (listed?.stated.perInstance && 'a perInstance queue') ||
      (parkIn && !listed && target.startsWith('amq.') && 'a name that belongs to the broker');
    const owner = parkIn && !stated.parkIn ? this.defaults.tree : tree;
    if (unfit) this.problems.addAt(owner, ['parkIn'], `${quote(target)} is ${unfit}; park in another queue`);
  }

  private reporter(tree: Tree): Report {
    return (path, message) => this.problems.addAt(tree, path, message);
  }
}
