import type { Target } from './declaration.js';
import type { RoutingGraph } from './routing-graph.js';
import { describeBindingCondition, describeDeadLetterCauses } from './describe-routing.js';

export interface Node extends Target {
  /** A generated id, so that an exchange or queue name is never parsed as Mermaid or DOT syntax. */
  readonly id: string;
  readonly type: string;
  readonly partitions?: number;
}

export interface Edge {
  readonly kind: 'binding' | 'alternate' | 'delay' | 'dead-letter';
  readonly from: string;
  readonly to: string;
  readonly label: readonly string[];
}

export interface Diagram {
  readonly nodes: readonly Node[];
  readonly edges: readonly Edge[];
}

export function buildDiagram(routing: RoutingGraph): Diagram {
  const nodes = new Map<string, Node>();
  const idOf = (kind: Target['kind'], name: string): string => {
    const key = `${kind}:${name}`;
    const type =
      kind === 'exchange'
        ? (routing.typeOf(name) ?? 'default')
        : (routing.queues.get(name)?.type ?? 'parking');
    const partitions = kind === 'queue' ? routing.queues.get(name)?.partitions : undefined;
    if (!nodes.has(key))
      nodes.set(key, { id: `n${nodes.size}`, kind, name, type, ...(partitions && { partitions }) });
    return nodes.get(key)!.id;
  };
  for (const name of routing.exchanges.keys()) idOf('exchange', name);
  for (const name of routing.queues.keys()) idOf('queue', name);

  const edges = routing.bindings.map((binding): Edge => {
    const { kind, name } = binding.destination;
    const label = [describeBindingCondition(binding)].filter(Boolean);
    return { kind: 'binding', from: idOf('exchange', binding.exchange), to: idOf(kind, name), label };
  });
  for (const { name, alternateExchange } of routing.exchanges.values()) {
    if (alternateExchange === undefined) continue;
    const to = idOf('exchange', alternateExchange);
    edges.push({ kind: 'alternate', from: idOf('exchange', name), to, label: ['unroutable'] });
  }
  for (const queue of routing.queues.values()) {
    const route = routing.deadLetterRoute(queue);
    if (!route) continue;
    const { exchange, routingKey } = route;
    const isToQueue = exchange === '' && routingKey !== undefined;
    const isDelay = queue.messageTtl !== undefined;
    edges.push({
      kind: isDelay ? 'delay' : 'dead-letter',
      from: idOf('queue', queue.name),
      to: isToQueue ? idOf('queue', routingKey) : idOf('exchange', exchange),
      label: [
        isDelay ? describeDeadLetterCauses(queue) : 'dead letters',
        ...(routingKey && !isToQueue ? [routingKey] : []),
      ],
    });
  }
  return { nodes: [...nodes.values()], edges };
}
