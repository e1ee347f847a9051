import {
  type QueueDeclaration,
  targetOfStep,
  type Target,
  type Topology,
} from '../../topology/declaration.js';
import type { RoutingGraph } from '../../topology/routing-graph.js';
import type { Plan } from '../../topology/plan.js';
import { requiredTopology } from '../required-topology.js';
import { targetId, type BrokerState } from '../drift/broker-state.js';

/**
 * Returns the configured exchanges and queues that this queue's dead letters can reach but that are missing on the
 * broker. Without them, RabbitMQ drops the dead letters. Bindings are always included, as AMQP cannot check for them.
 */
export async function missingDeadLetterTopology(
  brokerState: BrokerState,
  plan: Plan,
  queue: QueueDeclaration,
): Promise<Topology> {
  const reachable = reachableFrom(plan.routing, queue);
  const steps = [];
  for (const step of requiredTopology(plan).atStartup) {
    if (step.kind === 'optional' || !reachable.has(targetId(targetOfStep(step)))) continue;
    const isNeeded =
      step.kind === 'binding'
        ? reachable.has(targetId({ kind: 'exchange', name: step.source }))
        : !(await brokerState.exists(targetOfStep(step)));
    if (isNeeded) steps.push(step);
  }
  return steps;
}

/** Follows every binding from `start`, whatever its routing key or headers, since those of the messages are unknown. */
function reachableFrom(links: RoutingGraph, start: Target): Set<string> {
  const reached = new Map([[targetId(start), start]]);
  for (const target of reached.values()) {
    for (const next of nextTargets(links, target)) reached.set(targetId(next), next);
  }
  reached.delete(targetId(start));
  return new Set(reached.keys());
}

function nextTargets(links: RoutingGraph, { kind, name }: Target): Target[] {
  if (kind === 'exchange') {
    const alternate = links.exchanges.get(name)?.alternateExchange;
    const bound = links.bindingsFrom(name).map(({ destination }) => destination);
    return alternate === undefined ? bound : [...bound, { kind, name: alternate }];
  }
  const queue = links.queues.get(name);
  const route = queue && links.deadLetterRoute(queue);
  if (!route) return [];
  if (route.exchange !== '') return [{ kind: 'exchange', name: route.exchange }];
  return route.routingKey === undefined ? [] : [{ kind, name: route.routingKey }];
}
