import { type Target, targetOfStep, type Topology } from '../../topology/declaration.js';
import { ownerOfPartitionObject } from '../../topology/partition-names.js';
import type { Plan } from '../../topology/plan.js';
import type { RoutingGraph } from '../../topology/routing-graph.js';
import { type BrokerState, targetId } from '../drift/broker-state.js';
import { requiredTopology } from '../required-topology.js';

/**
 * Returns the configured exchanges and queues that this queue's dead letters can reach but that are missing on the
 * broker. Without them, RabbitMQ drops the dead letters. Bindings are always included, as AMQP cannot check for them.
 */
export async function missingDeadLetterTopology(
  broker: BrokerState,
  plan: Plan,
  queue: Target,
): Promise<Topology> {
  const reachable = reachableFrom(plan.routing, queue);
  const steps = [];
  for (const step of requiredTopology(plan).atStartup) {
    if (step.kind === 'optional') continue;
    const owner = ownerOfPartitionObject(targetOfStep(step).name);
    const target: Target = owner === undefined ? targetOfStep(step) : { kind: 'queue', name: owner };
    if (!reachable.has(targetId(target))) continue;
    const isNeeded =
      step.kind === 'binding' && owner === undefined
        ? reachable.has(targetId({ kind: 'exchange', name: step.source }))
        : !(await broker.exists(target));
    if (isNeeded) steps.push(step);
  }
  return steps;
}

/** Follows every binding from `start`, whatever its routing key or headers, since those of the messages are unknown. */
function reachableFrom(routing: RoutingGraph, start: Target): Set<string> {
  const reached = new Map([[targetId(start), start]]);
  for (const target of reached.values()) {
    for (const next of nextTargets(routing, target)) reached.set(targetId(next), next);
  }
  reached.delete(targetId(start));
  return new Set(reached.keys());
}

function nextTargets(routing: RoutingGraph, { kind, name }: Target): Target[] {
  if (kind === 'exchange') {
    const alternate = routing.exchanges.get(name)?.alternateExchange;
    const bound = routing.bindingsFrom(name).map(({ destination }) => destination);
    return alternate === undefined ? bound : [...bound, { kind, name: alternate }];
  }
  const queue = routing.queues.get(name);
  const route = queue && routing.deadLetterRoute(queue);
  if (!route) return [];
  if (route.exchange !== '') return [{ kind: 'exchange', name: route.exchange }];
  return route.routingKey === undefined ? [] : [{ kind, name: route.routingKey }];
}
