import type { VNode } from 'preact';
import type { Overview, Problem } from '../../api-types.js';
import { duration, number, plural } from '../format.js';
import { href, navigate } from '../router.js';
import { call, settings } from '../server.js';
import { type Action, useAction } from '../ui/action-dialog.js';
import { Card, Empty, Notice, Page, type ScreenProps } from '../ui/layout.js';
import { Loading } from '../ui/loading.js';
import { SearchForm } from '../ui/search-form.js';
import { Time } from '../ui/time.js';
import { QueueTable } from './queue-table.js';

const PROBLEMS_SHOWN = 5;
const QUEUES_WITHOUT_FILTER = 10;

export function OverviewScreen({ params, live }: ScreenProps): VNode {
  const { overview, trends, refresh } = live;
  const [dialog, start] = useAction();
  if (!overview)
    return <Page title="Overview">{!live.error && <Loading label="Counting the queues" />}</Page>;

  const control = (verb: 'pause' | 'resume', queue: string): void =>
    start({ ...controlAction(verb, queue, overview), after: refresh });
  const { problems, broker } = overview;
  const notices = problems.map((problem) => (
    <ProblemNotice key={problem.title} problem={problem} onResume={(queue) => control('resume', queue)} />
  ));
  const find = params.find?.toLowerCase() ?? '';
  const queues = overview.queues.filter(({ key, name }) => `${key} ${name}`.toLowerCase().includes(find));
  const filter = (find || queues.length > QUEUES_WITHOUT_FILTER) && (
    <SearchForm
      label="Queues"
      button="Find"
      values={params}
      onSubmit={(values) => navigate('overview', values)}
    >
      <input type="search" name="find" aria-label="Queue name" placeholder="Queue name" />
    </SearchForm>
  );

  return (
    <Page
      title="Overview"
      subtitle={
        <>
          Counted <Time at={overview.at} />
        </>
      }
    >
      {problems.length === 0 && broker.isUp && !live.error && (
        <Notice level="good" title="Nothing needs attention">
          The broker is connected, and no message is parked.
        </Notice>
      )}
      {problems.length > 0 && (
        <section class="stack" aria-label="Needs attention">
          {notices.slice(0, PROBLEMS_SHOWN)}
          {problems.length > PROBLEMS_SHOWN && (
            <details>
              <summary>{plural(problems.length - PROBLEMS_SHOWN, 'more problem')}</summary>
              <div class="stack">{notices.slice(PROBLEMS_SHOWN)}</div>
            </details>
          )}
        </section>
      )}
      <Totals {...overview} />
      <Card title="Queues" actions={filter}>
        {queues.length > 0 ? (
          <QueueTable queues={queues} trends={trends} onControl={control} />
        ) : (
          <Empty title={find ? 'No queue has that name' : 'The configuration has no queues'} />
        )}
      </Card>
      {dialog}
    </Page>
  );
}

function ProblemNotice({
  problem,
  onResume,
}: {
  problem: Problem;
  onResume: (queue: string) => void;
}): VNode {
  const { level, title, advice, queue, action } = problem;
  const actions = {
    failures: (
      <a class="button" href={href('failures', { queue })}>
        See why
      </a>
    ),
    topology: (
      <a class="button" href={href('topology')}>
        See the topology
      </a>
    ),
    resume: !settings.readOnly && <button onClick={() => onResume(queue!)}>Resume</button>,
  };
  return (
    <Notice level={level} title={title} action={action && actions[action]}>
      {advice}
    </Notice>
  );
}

function Totals({ queues, parked, instances, hasControl, outbox, broker }: Overview): VNode {
  const ready = queues.reduce((total, queue) => total + (queue.ready ?? 0), 0);
  const totals = [
    ['Ready', number(broker.isUp ? ready : undefined), `in ${plural(queues.length, 'queue')}`],
    ['Parked', number(parked), 'until replayed or discarded'],
    hasControl
      ? [
          'Instances',
          number(broker.isUp ? instances.length : undefined),
          instances.join(', ') || 'none answered',
        ]
      : ['Instances', '–', 'Set control: true to see all'],
    outbox && [
      'Outbox',
      number(outbox.backlog),
      outbox.backlog > 0 ? `the oldest has waited ${duration(outbox.oldestAge)}` : 'everything is sent',
    ],
  ].filter((total) => total !== undefined);
  return (
    <dl class="totals">
      {totals.map(([title, value, note]) => (
        <div key={title} class="card">
          <dt>{title}</dt>
          <dd class="total">{value}</dd>
          <dd class="muted clamp" title={note}>
            {note}
          </dd>
        </div>
      ))}
    </dl>
  );
}

function controlAction(
  verb: 'pause' | 'resume',
  queue: string,
  { hasControl }: Overview,
): Omit<Action, 'after'> {
  const [confirm, done] = verb === 'pause' ? ['Pause', 'Paused'] : ['Resume', 'Resumed'];
  return {
    title: `${confirm} ${queue}?`,
    confirm,
    body: (
      <p>
        {verb === 'pause'
          ? 'Running handlers finish, and new messages wait in the queue. An instance that starts later is not paused. '
          : 'The handlers start on the messages that wait in the queue. '}
        {hasControl
          ? 'This reaches every running instance.'
          : 'This reaches only the instance that answers this request. Set control: true to reach all of them.'}
      </p>
    ),
    async run() {
      const { instances } = await call(verb, { queue });
      const failed = instances.filter(({ error }) => error !== undefined).length;
      if (instances.length === 0) return { level: 'warning', title: 'No instance with this queue answered' };
      return {
        level: failed > 0 ? 'warning' : 'good',
        title: `${done} on ${plural(instances.length - failed, 'instance')}`,
        detail: instances.map(({ name, error }) => (error ? `${name} failed: ${error}` : name)).join('\n'),
      };
    },
  };
}
