import type { Diagram, Node } from '../../topology/diagram.js';
import { pluralize } from '../format.js';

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

function captionOf({ name, type, kind, partitions }: Node): string[] {
  return [name, `${type} ${kind}`, partitions ? pluralize(partitions, 'partition') : ''].filter(Boolean);
}
