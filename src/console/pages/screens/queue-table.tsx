import type { VNode } from 'preact';
import type { QueueSummary } from '../../api-types.js';
import { number, plural } from '../format.js';
import { href } from '../router.js';
import { settings } from '../server.js';
import { Table } from '../ui/table.js';
import type { LiveOverview } from '../use-overview.js';

const STATE_LEVELS: Readonly<Record<string, string>> = {
  running: 'good',
  paused: 'warning',
  starting: 'warning',
  stalled: 'critical',
  recovering: 'critical',
  unavailable: 'critical',
};

interface QueueTableProps extends Pick<LiveOverview, 'trends'> {
  readonly queues: readonly QueueSummary[];
  readonly onControl: (verb: 'pause' | 'resume', queue: string) => void;
}

export function QueueTable({ queues, trends, onControl }: QueueTableProps): VNode {
  const controls = ({ key, canPause, pausedInstances }: QueueSummary): VNode | false => {
    const [verb, label] =
      pausedInstances > 0 ? (['resume', 'Resume'] as const) : (['pause', 'Pause'] as const);
    return (
      canPause && (
        <button aria-label={`${label} ${key}`} onClick={() => onControl(verb, key)}>
          {label}
        </button>
      )
    );
  };
  return (
    <Table
      rows={queues}
      keyOf={({ key }) => key}
      columns={[
        { title: 'Queue', kind: 'main', cell: (queue) => <QueueName {...queue} /> },
        { title: 'State', cell: (queue) => <QueueState {...queue} /> },
        { title: 'Ready', kind: 'number', cell: ({ ready }) => number(ready) },
        { title: 'Trend', cell: ({ key }) => <Trend samples={trends.get(key) ?? []} /> },
        {
          title: 'Parked',
          kind: 'number',
          cell: ({ key, parked, isBeingRead }) =>
            parked || isBeingRead ? (
              <a class="badge critical" href={href('failures', { queue: key })}>
                {parked ? number(parked) : 'being read'}
              </a>
            ) : (
              number(parked)
            ),
        },
        { title: 'Consumers', kind: 'number', cell: ({ consumers }) => number(consumers) },
        !settings.readOnly && { title: 'Actions', kind: 'actions', cell: controls },
      ]}
    />
  );
}

function QueueName({ key, name, type, handlers, partitions }: QueueSummary): VNode {
  return (
    <>
      <a class="row-title" href={href('topology', { node: `queue:${name}` })}>
        {key}
      </a>
      <div class="muted small">{[type, handlers.join(', ')].filter(Boolean).join(' · ')}</div>
      {partitions && (
        <details class="small">
          <summary>{plural(partitions.length, 'partition')}</summary>
          {partitions.map((ready, index) => (
            <span key={index} class="badge">
              #{index}: {number(ready)}
            </span>
          ))}
        </details>
      )}
    </>
  );
}

function QueueState({ state, breaker, instances, pausedInstances }: QueueSummary): VNode {
  const isPartlyPaused = pausedInstances > 0 && pausedInstances < instances;
  return (
    <>
      <span class={`state ${STATE_LEVELS[state] ?? ''}`}>{state}</span>
      {instances > 0 && (
        <div class="muted small">
          on {isPartlyPaused && state === 'paused' && `${pausedInstances} of `}
          {plural(instances, 'instance')}
        </div>
      )}
      {breaker && <span class={`badge ${breaker === 'closed' ? '' : 'critical'}`}>breaker {breaker}</span>}
    </>
  );
}

function Trend({ samples }: { samples: readonly number[] }): VNode {
  const [first = 0, last = 0] = [samples[0], samples.at(-1)];
  const direction =
    last === first ? 'Steady' : `${last > first ? 'Rising' : 'Falling'} from ${number(first)}`;
  const label = samples.length < 2 ? 'No trend yet' : direction;
  const highest = Math.max(1, ...samples);
  const points = (samples.length === 1 ? [first, first] : samples).map(
    (depth, index, all) => `${(index / (all.length - 1)) * 80},${22 - (depth / highest) * 20}`,
  );
  return (
    <svg class="trend" viewBox="0 0 80 24" role="img" aria-label={label}>
      <title>{label}</title>
      <polygon points={`0,24 ${points.join(' ')} 80,24`} />
      <polyline points={points.join(' ')} />
    </svg>
  );
}
