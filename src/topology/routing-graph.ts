import { BUILT_IN_EXCHANGES } from '../config/exchange-resolver.js';
import type { BindingSettings, ExchangeSettings, QueueSettings, Settings } from '../config/settings.js';
import type { Target } from './declaration.js';
import { queueArguments } from './queue-arguments.js';

export interface Binding extends BindingSettings {
  readonly destination: Target;
}

/** Where a queue sends its dead letters. Without `routingKey`, each message keeps its own routing key. */
export interface DeadLetterRoute {
  readonly exchange: string;
  readonly routingKey?: string;
}

/** The bindings and dead-letter routes between the configured exchanges and queues, indexed by broker name. */
export class RoutingGraph {
  readonly exchanges: ReadonlyMap<string, ExchangeSettings>;
  readonly queues: ReadonlyMap<string, QueueSettings>;
  readonly bindings: readonly Binding[];
  private readonly bySource = new Map<string, Binding[]>();
  /** Bindings by source exchange and exact routing key. Those that can match several keys use the empty key. */
  private readonly byKey = new Map<string, Binding[]>();
  private readonly parkingQueues: ReadonlySet<string>;
  private readonly declares: boolean;

  constructor({ exchanges, queues, declare }: Settings) {
    this.declares = declare;
    this.exchanges = new Map(exchanges.map((exchange) => [exchange.name, exchange]));
    this.queues = new Map(queues.map((queue) => [queue.name, queue]));
    this.parkingQueues = new Set(
      queues.flatMap(({ parkIn, perInstance }) => (perInstance ? [] : (parkIn ?? []))),
    );
    this.bindings = [
      ...exchanges.flatMap((exchange) => bindingsOf('exchange', exchange)),
      ...queues.flatMap((queue) => bindingsOf('queue', queue)),
    ];
    for (const binding of this.bindings) {
      const { exchange, routingKey } = binding;
      const isExact = /^(topic|direct)$/.test(this.typeOf(exchange) ?? '') && !/[*#]/.test(routingKey);
      append(this.bySource, exchange, binding);
      append(this.byKey, JSON.stringify([exchange, isExact ? routingKey : '']), binding);
    }
  }

  bindingsFrom(exchange: string): readonly Binding[] {
    return this.bySource.get(exchange) ?? [];
  }

  /** The bindings of an exchange that could match this routing key, found by index and not by a full scan. */
  candidateBindings(exchange: string, routingKey: string): Binding[] {
    return [...new Set([routingKey, ''])].flatMap(
      (key) => this.byKey.get(JSON.stringify([exchange, key])) ?? [],
    );
  }

  /** Whether an exchange belongs to the broker or another service, and so may have bindings that are unknown here. */
  isExternal(exchange: string): boolean {
    const listed = this.exchanges.get(exchange);
    return !listed || (this.declares && !listed.declare);
  }

  /** An exchange's type, or undefined if it is neither configured nor built in. */
  typeOf(exchange: string): string | undefined {
    return this.exchanges.get(exchange)?.type ?? BUILT_IN_EXCHANGES.get(exchange);
  }

  isParkingQueue(queue: string): boolean {
    return this.parkingQueues.has(queue);
  }

  hasQueue(name: string): boolean {
    return this.queues.has(name) || this.isParkingQueue(name);
  }

  /** A queue's dead-letter route as declared, including a quorum queue's default route to its parking queue. */
  deadLetterRoute(queue: QueueSettings): DeadLetterRoute | undefined {
    const args = queueArguments(queue, this.isParkingQueue(queue.name));
    const { 'x-dead-letter-exchange': exchange, 'x-dead-letter-routing-key': routingKey } = args;
    if (typeof exchange !== 'string') return undefined;
    return { exchange, routingKey: typeof routingKey === 'string' ? routingKey : undefined };
  }
}

function bindingsOf(kind: Target['kind'], { name, bindings }: ExchangeSettings | QueueSettings): Binding[] {
  return bindings.map((binding) => ({ ...binding, destination: { kind, name } }));
}

function append(groups: Map<string, Binding[]>, key: string, binding: Binding): void {
  const group = groups.get(key);
  if (group) group.push(binding);
  else groups.set(key, [binding]);
}
