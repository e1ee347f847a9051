import { quote } from '../message/message.js';
import { PartitionHeader, partitionOf } from '../message/partition-key.js';
import { describeBindingCondition, describeDeadLetterCauses } from './describe-routing.js';
import type { RoutingGraph } from './routing-graph.js';
import type { Hop, TracedMessage } from './trace-route.js';

/** One line of a message's route. The tree is flattened, so that a deep route cannot overflow the stack. */
export interface Step extends Pick<Hop, 'kind' | 'name' | 'routingKey'> {
  readonly depth: number;
  readonly why: string;
  /** Whether the message only reaches this exchange or queue after it has been dead-lettered. */
  readonly deadLettered: boolean;
  readonly note?: string;
}

export function flattenHops(routing: RoutingGraph, start: Hop, headers?: TracedMessage['headers']): Step[] {
  const steps: Step[] = [];
  const pending: { hop: Hop; from?: Step }[] = [{ hop: start }];
  for (let entry = pending.pop(); entry; entry = pending.pop()) {
    const { hop, from } = entry;
    const step: Step = {
      depth: from ? from.depth + 1 : 0,
      kind: hop.kind,
      name: hop.name,
      routingKey: hop.routingKey,
      why: describeHop(routing, hop, from),
      deadLettered: hop.cause.by === 'dead-letter' || (from?.deadLettered ?? false),
      note:
        [noteForPartition(routing, hop, headers), noteForHop(routing, hop)].filter(Boolean).join('; ') ||
        undefined,
    };
    steps.push(step);
    for (const next of hop.next.toReversed()) pending.push({ hop: next, from: step });
  }
  return steps;
}

function describeHop(routing: RoutingGraph, { cause, routingKey }: Hop, from: Step | undefined): string {
  switch (cause.by) {
    case 'publish':
      return `published with key ${quote(routingKey)}`;
    case 'name':
      return 'by its name';
    case 'alternate':
      return 'the alternate exchange, as no binding matches';
    case 'dead-letter':
      return `dead-lettered ${describeDeadLetterCauses(routing.queues.get(from!.name)!)}, with key ${quote(routingKey)}`;
    case 'binding': {
      const condition = describeBindingCondition(cause.binding);
      const bound = condition ? `bound with ${quote(condition)}` : 'bound';
      return cause.certain ? bound : `${bound}, if this exchange type routes it`;
    }
  }
}

function noteForPartition(
  routing: RoutingGraph,
  { kind, name }: Hop,
  headers: TracedMessage['headers'],
): string | undefined {
  const partitions = kind === 'queue' ? routing.queues.get(name)?.partitions : undefined;
  if (partitions === undefined) return undefined;
  if (!headers?.has(PartitionHeader.low))
    return `partition 0 of ${partitions}, unless it has a partition key`;
  return `partition ${partitionOf(Object.fromEntries(headers), partitions)} of ${partitions}`;
}

function noteForHop(routing: RoutingGraph, { kind, name, repeated, next }: Hop): string | undefined {
  if (repeated) return 'reached already';
  if (kind === 'exchange') return next.length === 0 ? 'nothing matches' : undefined;
  const queue = routing.queues.get(name);
  return queue?.messageTtl !== undefined && next.length === 0
    ? `dropped ${describeDeadLetterCauses(queue)}`
    : undefined;
}
