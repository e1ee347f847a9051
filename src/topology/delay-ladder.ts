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
import { queueOfEntry } from './partition-names.js';
import type { RoutingGraph } from './routing-graph.js';

/** The header with a delayed message's due time, in epoch milliseconds. Used only to copy a waiting message. */
export const DUE_HEADER = 'x-warren-delay-due';

/** A message addressed to the delay ladder, and the topology that must exist before it is published. */
export interface DelayedRoute {
  readonly message: OutgoingMessage;
  readonly needs: readonly LazyTopology[];
}

/** How the delay ladder reaches the running app's clock and background tasks. */
export interface LadderHooks {
  now(): number;
  /** Whether messages may use this gate instead of the main one. Under `declare: false` it may not exist. */
  canUse(gate: Gate): boolean;
  /** Called for each delayed message, with its preferred gate, the gate that it uses, and its longest wait. */
  onRoute(best: Gate, taken: Gate, longestWait: number): void;
}

export interface LadderOptions {
  /** Delays are rounded up to a multiple of this. */
  readonly precision?: number;
  /** The configured bindings. Without them, every delayed message uses its target's main gate. */
  readonly routing?: RoutingGraph;
  readonly hooks?: LadderHooks;
}

/** Whether an exchange belongs to a delay ladder, whatever its prefix. */
export function isLadderExchange(exchange: string): boolean {
  return exchange.includes(LADDER_INFIX);
}

/** Describes a message's address for an error. For a delayed message it names the real target, not the ladder. */
export function describeDestination(message: OutgoingMessage): string {
  const partitioned = queueOfEntry(message.exchange);
  if (partitioned !== undefined) return describeAddress({ exchange: '', routingKey: partitioned });
  const label = message.properties.headers[TARGET_HEADER];
  if (!isLadderExchange(message.exchange) || typeof label !== 'string') return describeAddress(message);
  const { kind, name } = targetOfLabel(label);
  const [exchange, routingKey] = kind === 'queue' ? ['', name] : [name, message.routingKey];
  return `${describeAddress({ exchange, routingKey })} (delayed)`;
}

/**
 * The delay ladder delays messages without a broker plugin. A message passes through one fixed-TTL "wait queue" for
 * each non-zero digit of its delay, so it never queues behind a message that is due later. It then reaches its target
 * through a `Gate`. All names, arguments and headers are a stored format: see `docs/delays.md`.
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
    // A message with BCC gets no due time, so that queue renewal avoids replacing it with a copy that lacks the BCC.
    if (options.hooks && headers.BCC === undefined) headers[DUE_HEADER] = String(options.hooks.now() + delay);
    const waiting = this.routeByDigits(message, headers, digits);
    return { message: waiting.message, needs: [...this.topologyForGate(gate), ...waiting.needs] };
  }

  /** Routes a message taken from a wait queue back into the ladder for the remaining `delay`, with the same gate. */
  resume(message: OutgoingMessage, delay: number): DelayedRoute {
    const { [TARGET_HEADER]: label, [DUE_HEADER]: due } = message.properties.headers;
    const headers: MessageHeaders = {
      ...withoutDeliveryHistory(message.properties.headers),
      [TARGET_HEADER]: label,
    };
    if (due !== undefined) headers[DUE_HEADER] = due;
    return this.routeByDigits(message, headers, this.digitsOf(delay));
  }

  /** Routes a message straight to one queue, whatever its routing key. The broker returns it if it is unroutable. */
  routeWithoutDelay(message: OutgoingMessage, queue: string): DelayedRoute {
    const { objects } = this;
    const gate = mainGate({ kind: 'queue', name: queue });
    const headers = { ...message.properties.headers, [TARGET_HEADER]: gate.label };
    const build = (): Topology => [existenceCheck(gate.target), ...objects.noDelayExchange(gate)];
    const properties = { ...message.properties, headers };
    return {
      message: { ...message, exchange: objects.name('level.now'), properties },
      needs: [{ ...this.lazyTopology(objects.name(`now.${gate.label}`), build), isTargetQueue: true }],
    };
  }

  gatesOf(target: Target): Gate[] {
    return this.options.routing ? gatesOf(this.options.routing, target) : [mainGate(target)];
  }

  /** The topology that a gate needs: an existence check for its target, and then the gate itself. */
  topologyForGate(gate: Gate): LazyTopology[] {
    const { target, label } = gate;
    const { objects } = this;
    const checkId = objects.name(`target.${mainGate(target).label}`);
    return [
      {
        ...this.lazyTopology(checkId, () => [existenceCheck(target)]),
        isTargetQueue: target.kind === 'queue',
      },
      this.lazyTopology(objects.name(`gate.${label}`), () => objects.gate(gate)),
    ];
  }

  /** The level exchanges and wait queues that one delay needs, for messages of any priority. */
  topologyForDelay(delay: number): LazyTopology[] {
    return PRIORITY_SUFFIXES.flatMap((suffix) => this.topologyForDigits(this.digitsOf(delay), suffix));
  }

  /** The level exchanges and wait queues for every delay up to `maxDelay`. */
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

  /**
   * Restores the bindings from the ladder to these targets, which are lost when a target is deleted. With
   * `afterRestart`, it also restores the ladder's transient exchanges. It does nothing if no ladder exists.
   */
  rebind(targets: readonly Target[], { afterRestart = false }: { afterRestart?: boolean } = {}): Topology {
    if (!this.declares || targets.length === 0) return [];
    const { objects } = this;
    const repairs = [
      ...(afterRestart ? [objects.catchAllExchange('orphans'), objects.catchAllExchange('sink')] : []),
      ...targets.map((target) => this.gatesOf(target).flatMap((gate) => objects.targetBindings(gate))),
    ];
    // Each repair is optional by itself, so that one that the broker refuses does not skip the others.
    const steps: Topology = repairs.map((repair) => ({ kind: 'optional', steps: repair }));
    const ladderExists = existenceCheck({ kind: 'exchange', name: objects.name('deliver') });
    return [{ kind: 'optional', steps: [ladderExists, ...steps] }];
  }

  private digitsOf(delay: number): number[] {
    return digitsOf(this.scale, Math.ceil(delay / this.precision) * this.precision);
  }

  /** Addresses a message to the level of its highest digit, with `headers` plus one header for each digit. */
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

  /** Wraps declarations to run on first use. Under `declare: false` they become existence checks. */
  lazyTopology(id: string, build: () => Topology): LazyTopology {
    if (this.declares) return { id, build };
    // Transient exchanges are not checked: a broker restart removes them, and messages get through without them.
    const durableOnly = (): Topology => build().filter((step) => step.kind !== 'exchange' || step.durable);
    return { id, build: (): Topology => checksOnly(durableOnly()) };
  }
}
