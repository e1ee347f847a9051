import type { VNode } from 'preact';
import { useMemo } from 'preact/hooks';
import type { Topology, TopologyEdge, TopologyNode, Trace } from '../../api-types.js';
import { number, plural } from '../format.js';
import { href, navigate, type Params } from '../router.js';
import { Card, Empty, Fields, Notice, Page, type ScreenProps } from '../ui/layout.js';
import { CallState } from '../ui/loading.js';
import { SearchForm } from '../ui/search-form.js';
import { type Loaded, useCall } from '../use-call.js';
import { Graph, nodeKey } from './topology-graph.js';

/** A larger graph shows only the traced or selected part, which would otherwise be scattered over many screens. */
const SMALL_GRAPH = 25;

export function TopologyScreen({ params, live }: ScreenProps): VNode {
  const { exchange = '', key = '', headers, node, find } = params;
  const loaded = useCall('topology', {});
  const drift = useCall('drift', {});
  const trace = useCall('trace', params.trace ? { exchange, key, headers } : undefined);
  const topology = loaded.result;
  const traced = useMemo(() => trace.result && new Set(trace.result.steps.map(nodeKey)), [trace.result]);
  const selected = topology?.nodes.find((each) => nodeKey(each) === node);
  const shown = useMemo(
    () => topology && partToShow(topology, find, traced, selected),
    [topology, find, traced, selected],
  );

  return (
    <Page
      title="Topology"
      subtitle="The exchanges and queues of the configuration, with their counts on the broker."
    >
      <CallState label="Loading the topology" of={loaded} />
      {topology && shown && (
        <>
          <TraceForm topology={topology} params={params} />
          <CallState label="Tracing" of={trace} />
          {trace.result && <TraceResult {...trace.result} />}
          {selected && <NodeDetails node={selected} topology={topology} live={live} />}
          <Card
            title={
              shown === topology
                ? 'Graph'
                : `${shown.nodes.length} of ${topology.nodes.length} exchanges and queues`
            }
            actions={
              <>
                {(find || node || traced) && <a href={href('topology')}>Show all</a>}
                <SearchForm
                  label="Graph"
                  button="Find"
                  values={params}
                  onSubmit={(values) => navigate('topology', values)}
                >
                  <input type="search" name="find" aria-label="Exchange or queue name" placeholder="Name" />
                </SearchForm>
              </>
            }
          >
            {shown.nodes.length > 0 ? (
              <Graph
                topology={shown}
                traced={traced}
                selected={selected}
                queues={live.overview?.queues}
                drift={drift.result?.drift}
              />
            ) : (
              <Empty title={find ? 'No exchange or queue has that name' : 'There is nothing to draw'} />
            )}
          </Card>
          <Drift {...drift} />
        </>
      )}
    </Page>
  );
}

function partToShow(
  topology: Topology,
  find: string | undefined,
  traced: ReadonlySet<string> | undefined,
  selected: TopologyNode | undefined,
): Topology {
  const { nodes, edges } = topology;
  if (!find && (nodes.length <= SMALL_GRAPH || !(traced ?? selected))) return topology;
  const isWanted = (node: TopologyNode): boolean =>
    find
      ? node.name.toLowerCase().includes(find.toLowerCase())
      : (traced?.has(nodeKey(node)) ?? node === selected);
  const wanted = new Set(nodes.filter(isWanted).map(({ id }) => id));
  const kept = edges.filter(({ from, to }) =>
    traced ? wanted.has(from) && wanted.has(to) : wanted.has(from) || wanted.has(to),
  );
  const ids = new Set([...wanted, ...kept.flatMap(({ from, to }) => [from, to])]);
  return { nodes: nodes.filter(({ id }) => ids.has(id)), edges: kept };
}

function TraceForm({ topology, params }: { topology: Topology; params: Params }): VNode {
  const exchanges = topology.nodes.filter(({ kind, name }) => kind === 'exchange' && name !== '');
  const values = params.trace ? params : { exchange: exchanges[0]?.name };
  return (
    <SearchForm
      label="Trace a message"
      button="Trace"
      values={values}
      onSubmit={(given) => navigate('topology', { ...given, trace: 1 })}
    >
      <label>
        Exchange
        <select name="exchange">
          {exchanges.map(({ name }) => (
            <option key={name} value={name}>
              {name}
            </option>
          ))}
          <option value="">(default)</option>
        </select>
      </label>
      <label class="grow">
        Routing key
        <input name="key" placeholder="See where a message with this key would go" />
      </label>
      {exchanges.some(({ type }) => type === 'headers') && (
        <label>
          Headers
          <input name="headers" placeholder="name=value, name=value" />
        </label>
      )}
    </SearchForm>
  );
}

function TraceResult({ steps }: Trace): VNode {
  const reached = new Set(
    steps.filter((step) => step.kind === 'queue' && !step.deadLettered).map(({ name }) => name),
  );
  if (reached.size === 0) {
    return (
      <Notice level="warning" title="No queue receives it">
        No binding of the configuration leads to a queue, so publishing would fail as UNROUTABLE.
      </Notice>
    );
  }
  return (
    <Card title={`It reaches ${plural(reached.size, 'queue')}`}>
      <ol class="route" tabIndex={0} aria-label="Route">
        {steps.map(({ kind, name, depth, why, note }, index) => (
          <li key={index} style={{ paddingLeft: `${Math.min(depth, 8)}rem` }}>
            <span class="badge">{kind}</span> <strong>{name || '(default)'}</strong>{' '}
            <span class="muted">
              {why}
              {note && `; ${note}`}
            </span>
          </li>
        ))}
      </ol>
    </Card>
  );
}

function NodeDetails({
  node,
  topology,
  live,
}: { node: TopologyNode; topology: Topology } & Pick<ScreenProps, 'live'>): VNode {
  const queue = live.overview?.queues.find(({ name }) => node.kind === 'queue' && name === node.name);
  const byId = new Map(topology.nodes.map((each) => [each.id, each]));
  const links = (edges: readonly TopologyEdge[], end: 'from' | 'to'): VNode[] | undefined =>
    edges.length === 0
      ? undefined
      : edges.map((edge, index) => (
          <div key={index}>
            <a href={href('topology', { node: nodeKey(byId.get(edge[end])!) })}>
              {byId.get(edge[end])!.name || '(default)'}
            </a>{' '}
            <span class="muted">{edge.label.join(', ')}</span>
          </div>
        ));
  return (
    <Card title={node.name || '(default)'}>
      <Fields
        of={[
          ['Type', `${node.type} ${node.kind}`],
          ['Ready', queue && number(queue.ready)],
          [
            'Parked',
            queue?.parked ? (
              <a href={href('failures', { queue: queue.key })}>{number(queue.parked)}</a>
            ) : undefined,
          ],
          ['Handlers', queue?.handlers.join(', ') || undefined],
          [
            'Receives from',
            links(
              topology.edges.filter(({ to }) => to === node.id),
              'from',
            ),
          ],
          [
            'Sends to',
            links(
              topology.edges.filter(({ from }) => from === node.id),
              'to',
            ),
          ],
        ]}
      />
    </Card>
  );
}

function Drift(loaded: Loaded<'drift'>): VNode {
  if (!loaded.result)
    return <CallState label="Comparing with the broker" of={loaded} progress={loaded.update} />;
  const { drift, uncompared } = loaded.result;
  const limits =
    (uncompared > 0 ? `The broker's user may not compare the settings of ${uncompared} of them. ` : '') +
    'To compare bindings and policies too, run warren diff --management-url.';
  if (drift.length === 0)
    return (
      <Notice level="good" title="No drift: the broker has these exchanges and queues">
        {limits}
      </Notice>
    );
  return (
    <Card title="Drift: the broker differs from the configuration">
      <ul class="route" tabIndex={0} aria-label="Drift">
        {drift.map(({ kind, name, text }) => (
          <li key={`${kind} ${name} ${text}`}>
            <span class="badge critical">{kind}</span> <strong>{name}</strong> {text}
          </li>
        ))}
      </ul>
      <p class="card-foot muted">{limits}</p>
    </Card>
  );
}
