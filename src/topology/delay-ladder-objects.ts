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

/** A canary carries this as its target, and in `CANARY_HEADER` the app instance that is to receive it. */
export const CANARY = 'canary';
export const CANARY_HEADER = 'x-warren-delay-canary';
export const EVERY_INSTANCE = 'all';

/** A policy as `rabbitmqctl set_policy` and the management API take it. */
export interface ShieldPolicy {
  readonly name: string;
  readonly pattern: string;
  readonly definition: Readonly<Record<string, unknown>>;
  readonly priority: number;
  /** The command that sets it. */
  readonly command: string;
}

/** A level's exchange, and the wait queues that it can have, with their TTLs. */
export interface LevelNames {
  readonly exchange: string;
  readonly waits: readonly { readonly name: string; readonly ttl: number }[];
}

/** The names and declarations of one prefix's delay ladder. They are a stored format: see `docs/delays.md`. */
export class LadderObjects {
  constructor(private readonly prefix: string) {}

  /** Such as `name('orphans')`. With no suffix, it is what all names start with. */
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

  /** All levels that an app can have made, for each scale, lowest first. A level exists only with those below it. */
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
   * Only the matching policy with the highest priority applies to an object, so this one keeps all others off the
   * ladder. It cannot be empty, so it repeats an argument of the wait queues. It has no effect on operator policies.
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

  /** For copies with no delay, which pass no gate. */
  noDelayExchange({ target, label }: Gate): Topology {
    const name = this.name('level.now');
    // The argument overrides a policy's alternate exchange, and the broker ignores the loop, so a miss is returned.
    return [exchange(name, { 'alternate-exchange': name }), bind(name, target, TARGET_HEADER, label)];
  }

  waitQueue(scale: Scale, level: number, digit: number, suffix: PrioritySuffix): Topology {
    const ttl = waitTtl(scale, level, digit);
    const next = this.levelName(scale, level - 1);
    const queue = deadLetteringQueue(this.waitName(scale, ttl, suffix), { 'x-message-ttl': ttl }, next);
    return [queue, bind(this.levelName(scale, level), queue, digitHeader(scale, level), `${digit}${suffix}`)];
  }

  /** A gate, and all that lies between it and its target. */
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

  /** `orphans` keeps messages whose target has gone, and `unroutable` those that no binding took. */
  undeliveredQueue(suffix: 'orphans' | 'unroutable'): QueueDeclaration {
    return durableQueue(this.name(suffix), { 'x-queue-type': 'quorum', ...NO_DELIVERY_LIMIT });
  }

  /**
   * The way to a queue that takes what has no other route. A broker with Mnesia dead-letters while it boots, and
   * brings its bindings back one by one. This way is transient, so it is not among them: until an app has made it
   * again, a message without a route stays in its gate, and is offered again.
   */
  catchAllExchange(suffix: 'orphans' | 'sink'): Topology {
    const name = this.name(suffix);
    return [
      { ...exchange(name), type: 'fanout', durable: false },
      { kind: 'binding', source: name, destination: { kind: 'queue', name }, routingKey: '', arguments: {} },
    ];
  }

  /**
   * The sink takes a copy of all that goes to an exchange, so a key that matches nothing blocks no gate. That copy
   * counts as routed, so it is `handover`, one step on, that notices when the exchange itself has gone.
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

  /** Where canaries leave the ladder. One whose app has gone ends in the sink. */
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

  /** Built as a wait queue, but with no TTL and never consumed. Only a policy removes it, or a message from it. */
  probeQueue(): QueueDeclaration {
    return deadLetteringQueue(this.name('probe'), { 'x-max-length': 1 }, this.name('deliver'));
  }

  /** Exists while all queues were used later than the probe queue was made. It is deleted along with that queue. */
  renewedMarker(): [ExchangeDeclaration, BindingDeclaration] {
    const marker = { ...exchange(this.name('renewed')), autoDelete: true };
    return [marker, bind(marker.name, this.probeQueue(), TARGET_HEADER, CANARY)];
  }
}

/** One running app takes these messages, in order. If none does within a second, the broker delivers them. */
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
