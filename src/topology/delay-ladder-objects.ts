import type { Arguments } from '../config/settings.js';
import { MAX_DELAY } from '../util/duration.js';
import {
  AT_LEAST_ONCE,
  type BindingDeclaration,
  durableQueue,
  type ExchangeDeclaration,
  NO_DELIVERY_LIMIT,
  type QueueDeclaration,
  type Target,
  type Topology,
} from './declaration.js';
import { type Gate, gateSuffix } from './delay-gates.js';
import {
  digitHeader,
  type PrioritySuffix,
  PRIORITY_SUFFIXES,
  type Scale,
  SCALES,
  waitTtl,
  waitTtlsOfLevel,
} from './delay-digits.js';

export const LADDER_INFIX = '.delay.v1.';
export const TARGET_HEADER = 'x-warren-delay-target';

/** The target of a canary, a test message for detecting policies. `CANARY_HEADER` names the app that gets it. */
export const CANARY = 'canary';
export const CANARY_HEADER = 'x-warren-delay-canary';
export const EVERY_INSTANCE = 'all';

/** A policy that overrides other policies on the delay ladder, in the form that the management API takes. */
export interface ShieldPolicy {
  readonly name: string;
  readonly pattern: string;
  readonly definition: Readonly<Record<string, unknown>>;
  readonly priority: number;
  /** The `rabbitmqctl` command that sets this policy. */
  readonly command: string;
}

/** The name of one level's exchange, and the names and TTLs of its possible wait queues. */
export interface LevelNames {
  readonly exchange: string;
  readonly waits: readonly { readonly name: string; readonly ttl: number }[];
}

/** The names and declarations of the delay ladder's exchanges and queues. A stored format: see `docs/delays.md`. */
export class LadderObjects {
  constructor(private readonly prefix: string) {}

  /** The broker name of a ladder object, as in `name('orphans')`. With no suffix, the prefix of all such names. */
  name(suffix: string = ''): string {
    return this.prefix + LADDER_INFIX + suffix;
  }

  gateName(gate: Gate): string {
    return this.name(gateSuffix(gate));
  }

  levelName(scale: Scale, level: number): string {
    return this.name(level < 0 ? 'out' : `level.${scale.levelPrefix}${level}`);
  }

  waitName(scale: Scale, ttl: number, suffix: PrioritySuffix): string {
    return this.name(`wait.${ttl}${scale.queueSuffix}${suffix}`);
  }

  /** Every level that could exist, per scale, lowest first. A level exists only if all lower levels do. */
  possibleLevels(): LevelNames[][] {
    return SCALES.map((scale) => {
      const levels: LevelNames[] = [];
      for (let level = 0; waitTtl(scale, level, 1) <= MAX_DELAY; level++) {
        const waits = waitTtlsOfLevel(scale, level).flatMap((ttl) =>
          PRIORITY_SUFFIXES.map((suffix) => ({ name: this.waitName(scale, ttl, suffix), ttl })),
        );
        levels.push({ exchange: this.levelName(scale, level), waits });
      }
      return levels;
    });
  }

  /**
   * A policy that keeps other policies off the ladder, because RabbitMQ applies only the highest-priority match. A
   * policy cannot be empty, so it repeats an argument of the wait queues. It does not override operator policies.
   */
  shieldPolicy(vhost: string, priority: number = 1000): ShieldPolicy {
    const name = `shield-${this.prefix}.delay`;
    const pattern = `^${this.name().replaceAll(/[\\^$.*+?()[\]{}|]/g, '\\$&')}`;
    const definition = { overflow: 'reject-publish' };
    const [inVhost, ...words] = [vhost, name, pattern, JSON.stringify(definition)].map(shellQuote);
    const command = `rabbitmqctl set_policy -p ${inVhost} --priority ${priority} --apply-to all ${words.join(' ')}`;
    return { name, pattern, definition, priority, command };
  }

  levelExchange(scale: Scale, level: number): Topology {
    const name = this.levelName(scale, level);
    const below = asExchange(this.levelName(scale, level - 1));
    return [exchange(name), bind(name, below, digitHeader(scale, level), '0')];
  }

  /** The `level.now` exchange and its binding, which deliver a message copy to one queue with no delay or gate. */
  noDelayExchange({ target, label }: Gate): Topology {
    const name = this.name('level.now');
    // The exchange is its own alternate, which overrides any policy, so the broker returns unroutable messages.
    return [exchange(name, { 'alternate-exchange': name }), bind(name, target, TARGET_HEADER, label)];
  }

  waitQueue(scale: Scale, level: number, digit: number, suffix: PrioritySuffix): Topology {
    const ttl = waitTtl(scale, level, digit);
    const next = this.levelName(scale, level - 1);
    const queue = deadLetteringQueue(this.waitName(scale, ttl, suffix), { 'x-message-ttl': ttl }, next);
    return [queue, bind(this.levelName(scale, level), queue, digitHeader(scale, level), `${digit}${suffix}`)];
  }

  /** Declares a gate queue, the `out` exchange that feeds it, and the `deliver` exchange that leads to its target. */
  gate(gate: Gate): Topology {
    const args = gate.kind === 'main' ? { 'x-message-ttl': 0 } : RELAYED_GATE_ARGUMENTS;
    const queue = deadLetteringQueue(this.gateName(gate), args, this.name('deliver'));
    return [
      this.undeliveredQueue('orphans'),
      ...this.catchAllExchange('orphans'),
      durableQueue(this.name('sink'), { 'x-queue-type': 'quorum', 'x-message-ttl': 0 }),
      ...this.catchAllExchange('sink'),
      exchange(this.name('handover'), { 'alternate-exchange': this.name('orphans') }),
      exchange(this.name('deliver'), { 'alternate-exchange': this.name('orphans') }),
      exchange(this.name('out'), { 'alternate-exchange': this.name('deliver') }),
      ...this.targetBindings(gate),
      queue,
      bind(this.name('out'), queue, TARGET_HEADER, gate.label),
    ];
  }

  /** `orphans` stores delayed messages whose target was deleted, and `unroutable` those that matched no binding. */
  undeliveredQueue(suffix: 'orphans' | 'unroutable'): QueueDeclaration {
    return durableQueue(this.name(suffix), { 'x-queue-type': 'quorum', ...NO_DELIVERY_LIMIT });
  }

  /**
   * The fanout exchange in front of the `orphans` or `sink` queue. It is transient on purpose: a broker with Mnesia
   * dead-letters during boot, before all bindings are restored, and would send routable messages here. Until an app
   * redeclares this exchange, a message without a route stays in its gate and the broker retries it.
   */
  catchAllExchange(suffix: 'orphans' | 'sink'): Topology {
    const name = this.name(suffix);
    return [
      { ...exchange(name), type: 'fanout', durable: false },
      { kind: 'binding', source: name, destination: { kind: 'queue', name }, routingKey: '', arguments: {} },
    ];
  }

  /**
   * The bindings from the ladder to a gate's target. Messages for an exchange are also copied to `sink`, a queue that
   * discards them, so an unmatched routing key never blocks the gate. That copy makes every message count as routed, so
   * a second exchange, `handover`, sends the message to `orphans` if the target exchange was deleted.
   */
  targetBindings({ target, label }: Gate): Topology {
    const link = (source: string, destination: Target): BindingDeclaration =>
      bind(this.name(source), destination, TARGET_HEADER, label);
    if (target.kind === 'queue') return [link('deliver', target)];
    return [
      link('handover', target),
      link('deliver', asExchange(this.name('handover'))),
      link('deliver', asExchange(this.name('sink'))),
    ];
  }

  /** The exchange that returns canaries to their app instance. If that instance has stopped, they are discarded. */
  canaryExchange(): Topology {
    const canary = exchange(this.name(CANARY), { 'alternate-exchange': this.name('sink') });
    return [canary, bind(this.name('deliver'), canary, TARGET_HEADER, CANARY)];
  }

  canaryQueue(instance: string): [QueueDeclaration, ...Topology] {
    const classic = durableQueue(this.name(`${CANARY}.${instance}`), { 'x-queue-type': 'classic' });
    const queue = { ...classic, durable: false, exclusive: true };
    return [
      queue,
      ...[instance, EVERY_INSTANCE].map((id) => bind(this.name(CANARY), queue, CANARY_HEADER, id)),
    ];
  }

  /** The `probe` queue has no TTL and no consumer, so if it or its message disappears, a policy is the cause. */
  probeQueue(): QueueDeclaration {
    return deadLetteringQueue(this.name('probe'), { 'x-max-length': 1 }, this.name('deliver'));
  }

  /** An auto-delete exchange that marks all queues as renewed. It disappears when the probe queue expires. */
  renewedMarker(): [ExchangeDeclaration, BindingDeclaration] {
    const marker = { ...exchange(this.name('renewed')), autoDelete: true };
    return [marker, bind(marker.name, this.probeQueue(), TARGET_HEADER, CANARY)];
  }
}

/** Arguments for a relayed gate: one app consumes it in order, or the broker dead-letters after a second. */
const RELAYED_GATE_ARGUMENTS: Arguments = { 'x-message-ttl': 1000, 'x-single-active-consumer': true };

function deadLetteringQueue(name: string, args: Arguments, next: string): QueueDeclaration {
  return durableQueue(name, {
    'x-queue-type': 'quorum',
    ...args,
    'x-dead-letter-exchange': next,
    ...AT_LEAST_ONCE,
  });
}

function exchange(name: string, args: Arguments = {}): ExchangeDeclaration {
  const flags = { durable: true, autoDelete: false, internal: false };
  return { kind: 'exchange', name, type: 'headers', ...flags, arguments: args };
}

function bind(source: string, { kind, name }: Target, header: string, value: string): BindingDeclaration {
  const args = { 'x-match': 'all-with-x', [header]: value };
  return { kind: 'binding', source, destination: { kind, name }, routingKey: '', arguments: args };
}

function asExchange(name: string): Target {
  return { kind: 'exchange', name };
}

function shellQuote(text: string): string {
  return /^[\w./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}
