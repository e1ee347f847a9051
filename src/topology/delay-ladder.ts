import { createHash } from 'node:crypto';
import type { Arguments } from '../config/settings.js';
import { Header, withoutJourney } from '../message/headers.js';
import { describeAddress, type MessageHeaders, type OutgoingMessage } from '../message/message.js';
import {
  AT_LEAST_ONCE,
  type BindingDeclaration,
  check,
  checksOnly,
  durableQueue,
  type ExchangeDeclaration,
  NO_DELIVERY_LIMIT,
  type QueueDeclaration,
  type Target,
  type Topology,
  type TopologyPart,
} from './declaration.js';

const FORMAT = '.delay.v1.';
const TARGET_HEADER = 'x-warren-delay-target';
const digitHeader = (level: number): string => `x-warren-delay-${level}`;

/** On RabbitMQ 4.2 a message above this priority holds up the expiry of the others in its quorum queue. */
const HIGHEST_NORMAL_PRIORITY = 4;

/** A quorum queue's name, with its vhost, must also fit into an Erlang atom and a file name. */
const LONGEST_GATE_LABEL = 120;

/** A message readdressed to the ladder, and what must exist before it is published. */
export interface DelayedRoute {
  readonly message: OutgoingMessage;
  readonly needs: readonly TopologyPart[];
}

/** Whether a delivery from this exchange has just left a ladder, of any prefix. */
export function isLadderExchange(exchange: string): boolean {
  return exchange.includes(FORMAT);
}

/** As `describeAddress`, but a message that was readdressed to the ladder is named by its target. */
export function describeDestination(message: OutgoingMessage): string {
  const label = message.properties.headers[TARGET_HEADER];
  if (!isLadderExchange(message.exchange) || typeof label !== 'string') return describeAddress(message);
  const name = label.slice(label.indexOf('.') + 1);
  const target = label.startsWith('queue.')
    ? { exchange: '', routingKey: name }
    : { exchange: name, routingKey: message.routingKey };
  return `${describeAddress(target)} (delayed)`;
}

/**
 * Delays without a plugin. A message waits in one fixed-TTL queue for each non-zero decimal digit of its
 * delay, so no message ever stands behind one that is due later. Then it passes its target's own gate.
 *
 * Every name, argument and header here is a stored format: see `docs/delays.md`.
 */
export class DelayLadder {
  constructor(
    private readonly prefix: string,
    private readonly declares: boolean,
  ) {}

  /** Routes `message` so that it reaches `target`, with its routing key, after `delay` (at least 1 ms). */
  route(message: OutgoingMessage, target: Target, delay: number): DelayedRoute {
    const digits = Array.from(String(delay), Number).toReversed();
    const lane = (message.properties.priority ?? 0) > HIGHEST_NORMAL_PRIORITY ? '.high' : '';
    const headers: MessageHeaders = {
      ...withoutJourney(message.properties.headers),
      [Header.originalExchange]: message.exchange,
      [Header.originalRoutingKey]: message.routingKey,
      [TARGET_HEADER]: labelOf(target),
    };
    const needs: TopologyPart[] = [
      {
        ...this.part(`target.${labelOf(target)}`, () => [check(target)]),
        isTargetQueue: target.kind === 'queue',
      },
      this.part(`gate.${labelOf(target)}`, () => this.gate(target)),
    ];
    digits.forEach((digit, level) => {
      headers[digitHeader(level)] = digit === 0 ? '0' : `${digit}${lane}`;
      needs.push(this.part(`level.${level}`, () => this.level(level)));
      if (digit > 0)
        needs.push(this.part(`wait.${level}.${digit}${lane}`, () => this.wait(level, digit, lane)));
    });
    const exchange = this.name(`level.${digits.length - 1}`);
    return {
      message: { ...message, exchange, mandatory: true, properties: { ...message.properties, headers } },
      needs,
    };
  }

  /** Routes a copy to one queue at once, whatever its routing key. Without an alternate exchange, a miss is returned. */
  routeNow(message: OutgoingMessage, queue: string): DelayedRoute {
    const target: Target = { kind: 'queue', name: queue };
    const headers = { ...message.properties.headers, [TARGET_HEADER]: labelOf(target) };
    const build = (): Topology => [
      check(target),
      this.exchange('level.now'),
      this.bind('level.now', target, TARGET_HEADER, labelOf(target)),
    ];
    return {
      message: {
        ...message,
        exchange: this.name('level.now'),
        properties: { ...message.properties, headers },
      },
      needs: [{ ...this.part(`now.${labelOf(target)}`, build), isTargetQueue: true }],
    };
  }

  /** Deleting a target deletes its way out of the ladder. This restores it, if there is a ladder at all. */
  rebind(targets: readonly Target[]): Topology {
    return this.ifThere(targets.map((target) => this.exit(target)));
  }

  /** As `rebind`, and also restores what a restart of the broker takes away. */
  restore(targets: readonly Target[]): Topology {
    if (targets.length === 0) return [];
    const catchAlls = [this.catchAll('orphans'), this.catchAll('sink')];
    return this.ifThere([...catchAlls, ...targets.map((target) => this.exit(target))]);
  }

  private ifThere(repairs: readonly Topology[]): Topology {
    if (!this.declares) return [];
    const deliver = check({ kind: 'exchange', name: this.name('deliver') });
    // One that is refused must not keep the others from it.
    const each: Topology = repairs.map((steps) => ({ kind: 'optional', steps }));
    return [{ kind: 'optional', steps: [deliver, ...each] }];
  }

  private part(id: string, build: () => Topology): TopologyPart {
    return { id: this.name(id), build: this.declares ? build : (): Topology => checksOnly(build()) };
  }

  private level(level: number): Topology {
    const below: Target = { kind: 'exchange', name: this.below(level) };
    return [this.exchange(`level.${level}`), this.bind(`level.${level}`, below, digitHeader(level), '0')];
  }

  private wait(level: number, digit: number, lane: string): Topology {
    const ttl = digit * 10 ** level;
    const queue = this.waitQueue(`wait.${ttl}${lane}`, ttl, this.below(level));
    return [queue, this.bind(`level.${level}`, queue, digitHeader(level), `${digit}${lane}`)];
  }

  /** Any target can refuse messages. With a gate of its own, it then holds up no other. */
  private gate(target: Target): Topology {
    const orphans = durableQueue(this.name('orphans'), { 'x-queue-type': 'quorum', ...NO_DELIVERY_LIMIT });
    const sink = durableQueue(this.name('sink'), { 'x-queue-type': 'quorum', 'x-message-ttl': 0 });
    const gate = this.waitQueue(`gate.${shorten(labelOf(target))}`, 0, this.name('deliver'));
    return [
      orphans,
      ...this.catchAll('orphans'),
      sink,
      ...this.catchAll('sink'),
      this.exchange('handover', { 'alternate-exchange': this.name('orphans') }),
      this.exchange('deliver', { 'alternate-exchange': this.name('orphans') }),
      this.exchange('out', { 'alternate-exchange': this.name('deliver') }),
      ...this.exit(target),
      gate,
      this.bind('out', gate, TARGET_HEADER, labelOf(target)),
    ];
  }

  /**
   * The way to a queue that takes what has no other route. A broker with Mnesia dead-letters while it boots, and
   * brings its bindings back one by one. This way is transient, so it is not among them: until an app has made it
   * again, a message without a route stays in its gate, and is offered again.
   */
  private catchAll(suffix: string): Topology {
    if (!this.declares) return [];
    const name = this.name(suffix);
    return [
      { ...this.exchange(suffix), type: 'fanout', durable: false },
      { kind: 'binding', source: name, destination: { kind: 'queue', name }, routingKey: '', arguments: {} },
    ];
  }

  /**
   * The sink takes a copy of all that goes to an exchange, so a key that matches nothing blocks no gate. That copy
   * counts as routed, so it is `handover`, one step on, that notices when the exchange itself has gone.
   */
  private exit(target: Target): Topology {
    const link = (source: string, destination: Target): BindingDeclaration =>
      this.bind(source, destination, TARGET_HEADER, labelOf(target));
    if (target.kind === 'queue') return [link('deliver', target)];
    return [
      link('handover', target),
      link('deliver', { kind: 'exchange', name: this.name('handover') }),
      link('deliver', { kind: 'exchange', name: this.name('sink') }),
    ];
  }

  private waitQueue(suffix: string, ttl: number, next: string): QueueDeclaration {
    const args = { 'x-queue-type': 'quorum', 'x-message-ttl': ttl, 'x-dead-letter-exchange': next };
    return durableQueue(this.name(suffix), { ...args, ...AT_LEAST_ONCE });
  }

  private exchange(suffix: string, args: Arguments = {}): ExchangeDeclaration {
    const flags = { durable: true, autoDelete: false, internal: false };
    return { kind: 'exchange', name: this.name(suffix), type: 'headers', ...flags, arguments: args };
  }

  private bind(source: string, { kind, name }: Target, header: string, value: string): BindingDeclaration {
    const args = { 'x-match': 'all-with-x', [header]: value };
    return {
      kind: 'binding',
      source: this.name(source),
      destination: { kind, name },
      routingKey: '',
      arguments: args,
    };
  }

  private below(level: number): string {
    return this.name(level === 0 ? 'out' : `level.${level - 1}`);
  }

  private name(suffix: string): string {
    return this.prefix + FORMAT + suffix;
  }
}

function labelOf(target: Target): string {
  return `${target.kind}.${target.name}`;
}

function shorten(label: string): string {
  if (Buffer.byteLength(label) <= LONGEST_GATE_LABEL) return label;
  return `sha256.${createHash('sha256').update(label).digest('hex')}`;
}
