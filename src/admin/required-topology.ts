import type { QueueSettings, RetrySettings } from '../config/settings.js';
import {
  checksOnly,
  type LazyTopology,
  type Target,
  targetOfStep,
  type Topology,
} from '../topology/declaration.js';
import type { Plan, QueuePlan } from '../topology/plan.js';
import { deadLettersWithMessageKey } from '../topology/republish-to-queue.js';
import { MAX_DELAY } from '../util/duration.js';

/** Everything that a configuration needs on the broker, except exclusive queues, which only their app can declare. */
export interface RequiredTopology {
  /** The exchanges, queues and bindings that every app declares at start-up. */
  readonly atStartup: Topology;
  /** The parking queues and the delay ladder, which an app declares when it first consumes, retries or delays. */
  readonly onDemand: Topology;
  /** The subset of `onDemand` that an app with `declare: false` can run without. */
  readonly optional: Topology;
}

/** `maxDelay` is the longest `delay` that the apps publish with, or 0 if they never publish with a delay. */
export function requiredTopology(plan: Plan, maxDelay = 0): RequiredTopology {
  const queues = [...plan.queues.values()].filter(({ perInstance }) => !perInstance);
  const exclusive = new Set(
    [...plan.queues.values()].filter((queue) => queue.exclusive).map(({ name }) => name),
  );
  const known = new Set<string>();
  const needed = (topology: Topology): Topology =>
    topology.filter((step) => {
      const id = JSON.stringify(step);
      const target = step.kind === 'optional' ? undefined : targetOfStep(step);
      return !(target?.kind === 'queue' && exclusive.has(target.name)) && !known.has(id) && known.add(id);
    });
  const atStartup = needed(plan.topology);
  const ladder = delayLadderTopology(plan, queues, maxDelay);
  const required = needed([...queues.flatMap(({ parking }) => parking), ...ladder.required]);
  const extras = [...ladder.optional, ...copyRoutesFor(plan, queues)];
  const optional = needed(plan.settings.declare ? extras : checksOnly(extras));
  return { atStartup, onDemand: [...required, ...optional], optional };
}

/** The routes for sending a message back to its queue without delay. A replay or restart needs them for any queue. */
export function copyRoutesFor(plan: Plan, queues: readonly QueueSettings[]): Topology {
  const empty = { content: Buffer.of(), properties: { headers: {} } };
  const message = { ...empty, exchange: '', routingKey: '', mandatory: true };
  return queues
    .filter((queue) => queue.declare && !queue.partitions && deadLettersWithMessageKey(plan, queue))
    .flatMap(({ name }) => plan.ladder.routeWithoutDelay(message, name).needs)
    .flatMap((part) => part.build())
    .filter(({ kind }) => kind !== 'check');
}

function delayLadderTopology(
  plan: Plan,
  queues: readonly QueuePlan[],
  maxDelay: number,
): { required: Topology; optional: Topology } {
  // Streams retry inside the app, so they do not need the delay ladder.
  const retrying = queues.filter(
    ({ type, consume }) => type !== 'stream' && (consume.retry.delays.length > 0 || consume.breaker),
  );
  const policies = new Map(retrying.map(({ consume: { retry } }) => [JSON.stringify(retry), retry]));
  const delays = new Set([...policies.values()].flatMap(retryDelays));
  if (retrying.some(mayRetryWithoutDelay)) delays.add(1);
  const targets: Target[] = [
    ...(maxDelay > 0 ? queues : retrying).map(({ name }): Target => ({ kind: 'queue', name })),
    ...(maxDelay > 0 ? [...plan.exchanges.values()] : [])
      .filter(({ internal }) => !internal)
      .map(({ name }): Target => ({ kind: 'exchange', name })),
  ];
  const { ladder } = plan;
  const waits = [
    ...[...delays].flatMap((delay) => ladder.topologyForDelay(delay)),
    ...ladder.topologyUpToDelay(maxDelay),
  ];
  if (targets.length === 0 || waits.length === 0) return { required: [], optional: [] };

  const gates = targets.flatMap((target) => ladder.gatesOf(target));
  const gateTopology = (isMain: boolean): LazyTopology[] =>
    gates.filter(({ kind }) => (kind === 'main') === isMain).flatMap((gate) => ladder.topologyForGate(gate));
  const hasUnmatchedGate = gates.some(({ kind }) => kind === 'unmatched');
  return {
    required: declarationsOf([...gateTopology(true), ...waits]),
    optional: [
      ...declarationsOf(gateTopology(false)),
      ...(hasUnmatchedGate ? [ladder.objects.undeliveredQueue('unroutable')] : []),
      ...ladder.objects.canaryExchange(),
      ladder.objects.probeQueue(),
    ],
  };
}

function declarationsOf(parts: readonly LazyTopology[]): Topology {
  const distinct = new Map(parts.map((part) => [part.id, part]));
  return [...distinct.values()].flatMap((part) => part.build()).filter(({ kind }) => kind !== 'check');
}

/** A retry without delay falls back to the delay ladder's shortest wait queue when its own queue rejects it. */
function mayRetryWithoutDelay({ consume: { retry, breaker } }: QueuePlan): boolean {
  return breaker !== undefined || retry.delays.includes(0);
}

function retryDelays({ delays, jitter }: RetrySettings): number[] {
  if (jitter === 0) return delays.filter(Boolean);
  const round = (delay: number): number => Math.round(Number(delay.toPrecision(2)));
  return delays.flatMap((delay) => {
    const longest = round(delay * (1 + jitter));
    const jittered = twoDigitNumbersBetween(round(delay * (1 - jitter)), Math.min(longest, MAX_DELAY));
    return longest > MAX_DELAY ? [...jittered, MAX_DELAY] : jittered;
  });
}

/** Lists the positive integers in a range that have at most two significant digits, which jittered delays round to. */
function twoDigitNumbersBetween(from: number, to: number): number[] {
  const numbers: number[] = [];
  for (let number = 1; number <= to; number += 10 ** Math.max(String(number).length - 2, 0)) {
    if (number >= from) numbers.push(number);
  }
  return numbers;
}

/** Replaces each group of optional declarations with the declarations in it. */
export function flattenOptional(topology: Topology): Topology {
  return topology.flatMap((step) => (step.kind === 'optional' ? flattenOptional(step.steps) : step));
}
