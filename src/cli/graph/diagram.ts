import type { Target } from '../../topology/declaration.js';
import type { RoutingGraph } from '../../topology/routing-graph.js';
import { describeBindingCondition, describeDeadLetterCauses } from '../format.js';

export interface Node extends Target {
  /** A generated id, so that an exchange or queue name is never parsed as Mermaid or DOT syntax. */
  readonly id: string;
  readonly type: string;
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
    if (!nodes.has(key)) nodes.set(key, { id: `n${nodes.size}`, kind, name, type });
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

export function toMermaid({ nodes, edges }: Diagram): string {
  // Mermaid interprets HTML, Markdown and directives even inside quotes, so write special characters as entities.
  const escape = (line: string): string =>
    line.replace(/[^\p{L}\p{N} .,=/-]/gu, (character) => `#${character.codePointAt(0)};`);
  const text = (lines: readonly string[]): string => `"${lines.map(escape).join('<br>')}"`;
  const arrows = { binding: '-->', alternate: '-.->', delay: '==>', 'dead-letter': '-.->' };
  return [
    'flowchart LR',
    ...nodes.map((node) => {
      const label = text(captionOf(node));
      return `  ${node.id}${node.kind === 'exchange' ? `{{${label}}}` : `[${label}]`}`;
    }),
    ...edges.map(
      ({ kind, from, to, label }) =>
        `  ${from} ${arrows[kind]}${label.length > 0 ? `|${text(label)}|` : ''} ${to}`,
    ),
  ].join('\n');
}

export function toDot({ nodes, edges }: Diagram): string {
  // Graphviz interprets HTML entities and backslash sequences even inside quotes, so both are escaped.
  const escape = (line: string): string =>
    line.replace(/["&\\\p{C}\p{Zl}\p{Zp}]/gu, (character) =>
      character === '\\' ? '\\\\' : `&#${character.codePointAt(0)};`,
    );
  const text = (lines: readonly string[]): string => `"${lines.map(escape).join('\\n')}"`;
  const styles = { binding: 'solid', alternate: 'dotted', delay: 'bold', 'dead-letter': 'dashed' };
  return [
    'digraph topology {',
    '  rankdir=LR;',
    ...nodes.map(
      (node) =>
        `  ${node.id} [shape=${node.kind === 'exchange' ? 'hexagon' : 'box'}, label=${text(captionOf(node))}];`,
    ),
    ...edges.map(
      ({ kind, from, to, label }) => `  ${from} -> ${to} [style=${styles[kind]}, label=${text(label)}];`,
    ),
    '}',
  ].join('\n');
}

function captionOf({ name, type, kind }: Node): string[] {
  return [name, `${type} ${kind}`].filter(Boolean);
}
