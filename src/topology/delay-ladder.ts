import { Header, withoutDeliveryHistory } from '../message/headers.js';
import { describeAddress, type MessageHeaders, type OutgoingMessage } from '../message/message.js';
import { existenceCheck, checksOnly, type Target, type Topology, type LazyTopology } from './declaration.js';
import { type Gate, gateFor, gatesOf, mainGate, targetOfLabel } from './delay-gates.js';
import {
  digitHeader,
  digitsOf,
  type PrioritySuffix,
  prioritySuffixOf,
  PRIORITY_SUFFIXES,
  type Scale,
  scaleFor,
  waitTtl,
} from './delay-digits.js';
import { LADDER_INFIX, LadderObjects, TARGET_HEADER } from './delay-ladder-objects.js';
import type { RoutingGraph } from './routing-graph.js';

/** When the message is due, in milliseconds since the epoch. Read only if it has to leave a wait queue before. */
export const DUE_HEADER = 'x-warren-delay-due';

/** A message readdressed to the ladder, and what must exist before it is published. */
export interface DelayedRoute {
  readonly message: OutgoingMessage;
  readonly needs: readonly LazyTopology[];
}

/** What a running app adds to the ladder. */
export interface LadderHooks {
  now(): number;
  /** Whether messages may take a gate other than the main one. Under `declare: false` it may not exist. */
  canUse(gate: Gate): boolean;
  /** Told of each route, with the gate that suits the message best and the one that it takes. */
  onRoute(best: Gate, taken: Gate, longestWait: number): void;
}

export interface LadderOptions {
  /** Delays are rounded up to a multiple of this. */
  readonly precision?: number;
  /** Without them, each target has only its main gate. */
  readonly routing?: RoutingGraph;
  readonly hooks?: LadderHooks;
}

/** Whether a delivery from this exchange has just left a ladder, of any prefix. */
export function isLadderExchange(exchange: string): boolean {
  return exchange.includes(LADDER_INFIX);
}

/** As `describeAddress`, but a message that was readdressed to the ladder is named by its target. */
export function describeDestination(message: OutgoingMessage): string {
  const label = message.properties.headers[TARGET_HEADER];
  if (!isLadderExchange(message.exchange) || typeof label !== 'string') return describeAddress(message);
  const { kind, name } = targetOfLabel(label);
  const target =
    kind === 'queue'
      ? { exchange: '', routingKey: name }
      : { exchange: name, routingKey: message.routingKey };
  return `${describeAddress(target)} (delayed)`;
}

/**
 * Delays without a plugin. A message waits in one fixed-TTL queue for each non-zero digit of its delay, so no
 * message ever stands behind one that is due later. Then it passes a gate of its target.
 *
 * Every name, argument and header is a stored format: see `docs/delays.md`.
 */
export class DelayLadder {
  readonly objects: LadderObjects;
  private readonly precision: number;
  private readonly scale: Scale;

  constructor(
    prefix: string,
    private readonly declares: boolean,
    private readonly options: LadderOptions = {},
  ) {
    this.objects = new LadderObjects(prefix);
    this.precision = options.precision ?? 1;
    this.scale = scaleFor(this.precision);
  }

  /** Routes `message` so that it reaches `target`, with its routing key, after `delay` (at least 1 ms). */
  route(message: OutgoingMessage, target: Target, delay: number): DelayedRoute {
    const { scale, options } = this;
    const digits = this.digitsOf(delay);
    const top = digits.length - 1;
    const best = options.routing ? gateFor(options.routing, message, target) : mainGate(target);
    const gate = best.kind === 'main' || options.hooks?.canUse(best) ? best : mainGate(target);
    options.hooks?.onRoute(best, gate, waitTtl(scale, top, digits[top]!));

    const headers: MessageHeaders = {
      ...withoutDeliveryHistory(message.properties.headers),
      [Header.originalExchange]: message.exchange,
      [Header.originalRoutingKey]: message.routingKey,
      [TARGET_HEADER]: gate.label,
    };
    // Without it, a waiting message is not replaced by a copy, which would lack the BCC that consumers never see.
    if (options.hooks && headers.BCC === undefined) headers[DUE_HEADER] = String(options.hooks.now() + delay);
    const waiting = this.routeByDigits(message, headers, digits);
    return { message: waiting.message, needs: [...this.topologyForGate(gate), ...waiting.needs] };
  }

  /** Routes a message that was taken from a wait queue, so that it goes on after `delay`. It keeps its gate. */
  resume(message: OutgoingMessage, delay: number): DelayedRoute {
    const { [TARGET_HEADER]: label, [DUE_HEADER]: due } = message.properties.headers;
    const headers: MessageHeaders = {
      ...withoutDeliveryHistory(message.properties.headers),
      [TARGET_HEADER]: label,
    };
    if (due !== undefined) headers[DUE_HEADER] = due;
    return this.routeByDigits(message, headers, this.digitsOf(delay));
  }

  /** Routes a copy to one queue at once, whatever its routing key. A miss is returned. */
  routeWithoutDelay(message: OutgoingMessage, queue: string): DelayedRoute {
    const { objects } = this;
    const gate = mainGate({ kind: 'queue', name: queue });
    const headers = { ...message.properties.headers, [TARGET_HEADER]: gate.label };
    const build = (): Topology => [existenceCheck(gate.target), ...objects.noDelayExchange(gate)];
    return {
      message: {
        ...message,
        exchange: objects.name('level.now'),
        properties: { ...message.properties, headers },
      },
      needs: [{ ...this.lazyTopology(objects.name(`now.${gate.label}`), build), isTargetQueue: true }],
    };
  }

  gatesOf(target: Target): Gate[] {
    return this.options.routing ? gatesOf(this.options.routing, target) : [mainGate(target)];
  }

  /** A check for the gate's target, and then the gate. */
  topologyForGate(gate: Gate): LazyTopology[] {
    const { target, label } = gate;
    const name = this.objects.name.bind(this.objects);
    return [
      {
        ...this.lazyTopology(name(`target.${mainGate(target).label}`), () => [existenceCheck(target)]),
        isTargetQueue: target.kind === 'queue',
      },
      this.lazyTopology(name(`gate.${label}`), () => this.objects.gate(gate)),
    ];
  }

  /** The levels and wait queues of a delay, for messages of any priority. */
  topologyForDelay(delay: number): LazyTopology[] {
    return PRIORITY_SUFFIXES.flatMap((suffix) => this.topologyForDigits(this.digitsOf(delay), suffix));
  }

  /** As `partsFor`, for all delays up to `maxDelay`. */
  topologyUpToDelay(maxDelay: number): LazyTopology[] {
    if (maxDelay === 0) return [];
    const { scale } = this;
    const longest = this.digitsOf(maxDelay);
    const lowestLevel = this.digitsOf(this.precision).findIndex((digit) => digit > 0);
    return longest.flatMap((topDigit, level) => {
      const highest = level === longest.length - 1 ? topDigit : scale.radix - 1;
      const digits = Array.from({ length: level < lowestLevel ? 0 : highest }, (_, index) => index + 1);
      const waits = digits.flatMap((digit) =>
        PRIORITY_SUFFIXES.map((suffix) => this.lazyWaitQueue(level, digit, suffix)),
      );
      return [this.lazyLevel(level), ...waits];
    });
  }

  /** Deleting a target deletes its way out of the ladder. This restores it, if there is a ladder at all. */
  rebind(targets: readonly Target[]): Topology {
    return this.ifThere(this.exits(targets));
  }

  /** As `rebind`, and also restores what a restart of the broker takes away. */
  restore(targets: readonly Target[]): Topology {
    if (targets.length === 0) return [];
    const catchAlls = [this.objects.catchAllExchange('orphans'), this.objects.catchAllExchange('sink')];
    return this.ifThere([...catchAlls, ...this.exits(targets)]);
  }

  private exits(targets: readonly Target[]): Topology[] {
    return targets.map((target) => this.gatesOf(target).flatMap((gate) => this.objects.targetBindings(gate)));
  }

  private ifThere(repairs: readonly Topology[]): Topology {
    if (!this.declares) return [];
    const deliver = existenceCheck({ kind: 'exchange', name: this.objects.name('deliver') });
    // One that is refused must not keep the others from it.
    const each: Topology = repairs.map((steps) => ({ kind: 'optional', steps }));
    return [{ kind: 'optional', steps: [deliver, ...each] }];
  }

  private digitsOf(delay: number): number[] {
    return digitsOf(this.scale, Math.ceil(delay / this.precision) * this.precision);
  }

  /** Adds the digits to `headers`, which become the message's. */
  private routeByDigits(message: OutgoingMessage, headers: MessageHeaders, digits: number[]): DelayedRoute {
    const { scale } = this;
    const suffix = prioritySuffixOf(message.properties.priority);
    digits.forEach((digit, level) => {
      headers[digitHeader(scale, level)] = digit === 0 ? '0' : `${digit}${suffix}`;
    });
    const exchange = this.objects.levelName(scale, digits.length - 1);
    return {
      message: { ...message, exchange, mandatory: true, properties: { ...message.properties, headers } },
      needs: this.topologyForDigits(digits, suffix),
    };
  }

  private topologyForDigits(digits: readonly number[], suffix: PrioritySuffix): LazyTopology[] {
    return digits.flatMap((digit, level) =>
      digit === 0 ? this.lazyLevel(level) : [this.lazyLevel(level), this.lazyWaitQueue(level, digit, suffix)],
    );
  }

  private lazyLevel(level: number): LazyTopology {
    const { objects, scale } = this;
    return this.lazyTopology(objects.levelName(scale, level), () => objects.levelExchange(scale, level));
  }

  private lazyWaitQueue(level: number, digit: number, suffix: PrioritySuffix): LazyTopology {
    const { objects, scale } = this;
    const name = objects.waitName(scale, waitTtl(scale, level, digit), suffix);
    return this.lazyTopology(name, () => objects.waitQueue(scale, level, digit, suffix));
  }

  /** Under `declare: false`, the part only checks for its objects. */
  lazyTopology(id: string, build: () => Topology): LazyTopology {
    if (this.declares) return { id, build };
    // A transient exchange may be gone after a restart of the broker, and messages get through without it.
    const durableOnly = (): Topology => build().filter((step) => step.kind !== 'exchange' || step.durable);
    return { id, build: (): Topology => checksOnly(durableOnly()) };
  }
}
