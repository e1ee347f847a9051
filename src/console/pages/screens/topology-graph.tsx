import { Graph as DagreGraph, layout } from '@dagrejs/dagre';
import type { VNode } from 'preact';
import { useMemo, useState } from 'preact/hooks';
import type { DriftReport, QueueSummary, Topology, TopologyNode } from '../../api-types.js';
import { number } from '../format.js';
import { href } from '../router.js';

const NODE_HEIGHT = 52;
const MIN_NODE_WIDTH = 190;
const MAX_CHARACTERS = 40;
/** The widths of a character of the monospace font, in a node's name and in an edge's label. */
const NAME_CHARACTER = 7.9;
const LABEL_CHARACTER = 6.7;
const LINE_HEIGHT = 14;

interface Point {
  readonly x: number;
  readonly y: number;
}

interface Box extends Point {
  readonly width: number;
}

interface Drawing {
  readonly width: number;
  readonly height: number;
  readonly nodes: readonly Box[];
  readonly edges: readonly (Partial<Point> & { readonly width: number; readonly points: readonly Point[] })[];
}

interface GraphProps {
  readonly topology: Topology;
  readonly traced: ReadonlySet<string> | undefined;
  readonly selected: TopologyNode | undefined;
  readonly queues: readonly QueueSummary[] | undefined;
  readonly drift: DriftReport['drift'] | undefined;
}

export function nodeKey({ kind, name }: { kind: string; name: string }): string {
  return `${kind}:${name}`;
}

export function Graph({ topology, traced, selected, queues = [], drift = [] }: GraphProps): VNode {
  const { width, height, nodes, edges } = useMemo(() => arrange(topology), [topology]);
  const [zoom, setZoom] = useState(1);
  const counts = new Map(queues.map((queue) => [nodeKey({ kind: 'queue', name: queue.name }), queue]));
  const drifted = new Set(drift.map(nodeKey));
  const onRoute = new Set(topology.nodes.filter((node) => traced?.has(nodeKey(node))).map(({ id }) => id));
  // The drawing shrinks to the width of the screen, but only as far as its text stays readable.
  const size = {
    width: `${zoom * 100}%`,
    minWidth: `${width * 0.75 * zoom}px`,
    maxWidth: `${width * zoom}px`,
  };

  return (
    <>
      <div class="graph" tabIndex={0} role="group" aria-label="Topology graph">
        <svg viewBox={`0 0 ${width} ${height}`} style={size}>
          <marker
            id="arrow"
            viewBox="0 0 8 8"
            refX="8"
            refY="4"
            markerWidth="9"
            markerHeight="9"
            markerUnits="userSpaceOnUse"
            orient="auto"
          >
            <path d="M0 0l8 4-8 4z" />
          </marker>
          {topology.edges.map(({ kind, from, to, label }, index) => {
            const { points, x = 0, y = 0 } = edges[index]!;
            const isTraced = onRoute.has(from) && onRoute.has(to);
            return (
              <g key={index} class={`edge ${kind} ${isTraced ? 'traced' : ''}`}>
                <path d={curveThrough(points)} marker-end="url(#arrow)" />
                {label.map((line, row) => (
                  <text key={row} x={x} y={y - 5 + row * (LINE_HEIGHT + 4)}>
                    {shorten(line)}
                  </text>
                ))}
              </g>
            );
          })}
          {topology.nodes.map((node, index) => (
            <GraphNode
              key={node.id}
              node={node}
              box={nodes[index]!}
              queue={counts.get(nodeKey(node))}
              isMarked={onRoute.has(node.id) || node === selected}
              hasDrift={drifted.has(nodeKey(node))}
            />
          ))}
        </svg>
      </div>
      <div class="card-foot actions">
        <span class="muted grow">
          Exchanges are round, queues square. Dashed lines carry expired, dead or unroutable messages.
        </span>
        <button aria-label="Zoom out" onClick={() => setZoom(Math.max(zoom / 1.4, 0.1))}>
          −
        </button>
        <button aria-label="Zoom in" onClick={() => setZoom(Math.min(zoom * 1.4, 3))}>
          +
        </button>
      </div>
    </>
  );
}

interface GraphNodeProps {
  readonly node: TopologyNode;
  readonly box: Box;
  readonly queue: QueueSummary | undefined;
  readonly isMarked: boolean;
  readonly hasDrift: boolean;
}

function GraphNode({ node, box: { x, y, width }, queue, isMarked, hasDrift }: GraphNodeProps): VNode {
  const alerts = [hasDrift && 'drift', queue?.parked && `${number(queue.parked)} parked`].filter(Boolean);
  return (
    <a
      href={href('topology', { node: nodeKey(node) })}
      class={`node ${node.kind} ${isMarked ? 'marked' : ''} ${hasDrift ? 'drift' : ''}`}
    >
      <title>{node.name}</title>
      <rect
        x={x - width / 2}
        y={y - NODE_HEIGHT / 2}
        width={width}
        height={NODE_HEIGHT}
        rx={node.kind === 'exchange' ? 26 : 8}
      />
      <text class="name" x={x} y={y - 4}>
        {shorten(node.name || '(default)')}
      </text>
      <text x={x} y={y + 14}>
        {queue?.ready === undefined ? `${node.type} ${node.kind}` : `${number(queue.ready)} ready`}
        {alerts.length > 0 && <tspan> · {alerts.join(' · ')}</tspan>}
      </text>
    </a>
  );
}

function arrange({ nodes, edges }: Topology): Drawing {
  const graph = new DagreGraph({ multigraph: true });
  graph.setGraph({ rankdir: 'LR', nodesep: 18, ranksep: 90, edgesep: 14, marginx: 24, marginy: 24 });
  for (const { id, name } of nodes) {
    const width = Math.max(MIN_NODE_WIDTH, shorten(name).length * NAME_CHARACTER + 36);
    graph.setNode(id, { width, height: NODE_HEIGHT });
  }
  edges.forEach(({ from, to, label }, index) => {
    const width = Math.max(0, ...label.map((line) => shorten(line).length)) * LABEL_CHARACTER;
    graph.setEdge(from, to, { width, height: 2 * LINE_HEIGHT, labelpos: 'c' }, String(index));
  });
  layout(graph);
  const { width, height } = graph.graph() as Pick<Drawing, 'width' | 'height'>;
  return {
    width,
    height,
    nodes: nodes.map(({ id }) => graph.node(id) as Box),
    edges: edges.map(({ from, to }, index) => {
      const edge = graph.edge(from, to, String(index)) as Drawing['edges'][number];
      const [start, end] = [graph.node(from) as Box, graph.node(to) as Box];
      // The edge runs level for the width of its label, so that it does not cut through the text.
      const half = ((end.x < start.x ? -1 : 1) * edge.width) / 2;
      const between = edge.points.slice(1, -1).flatMap(({ x, y }) =>
        x === edge.x
          ? [
              { x: x - half, y },
              { x: x + half, y },
            ]
          : { x, y },
      );
      return {
        ...edge,
        points: [sideFacing(start, between[0] ?? end), ...between, sideFacing(end, between.at(-1) ?? start)],
      };
    }),
  };
}

/** dagre would attach an edge anywhere on the box, also at a corner that a round node does not have. */
function sideFacing({ x, y, width }: Box, other: Point): Point {
  return { x: x + (other.x < x ? -width : width) / 2, y };
}

/** Joins the points with curves that leave and arrive level, so that edges run along their labels. */
function curveThrough(points: readonly Point[]): string {
  const steps = points.map(({ x, y }, index) => {
    const before = points[index - 1];
    if (!before) return `M${x},${y}`;
    const middle = (before.x + x) / 2;
    return `C${middle},${before.y} ${middle},${y} ${x},${y}`;
  });
  return steps.join('');
}

function shorten(text: string): string {
  const half = MAX_CHARACTERS / 2;
  return text.length > MAX_CHARACTERS ? `${text.slice(0, half - 1)}…${text.slice(-half)}` : text;
}
