import type { VNode } from 'preact';
import type { FailureFilter, FailureGroup, Failures } from '../../api-types.js';
import { number, plural } from '../format.js';
import { href, navigate } from '../router.js';
import { settings } from '../server.js';
import { type Action, useAction } from '../ui/action-dialog.js';
import { Card, Empty, Notice, Page, type ScreenProps } from '../ui/layout.js';
import { CallState } from '../ui/loading.js';
import { SearchForm } from '../ui/search-form.js';
import { Table } from '../ui/table.js';
import { Time } from '../ui/time.js';
import { useCall } from '../use-call.js';
import { bulkAction, type BulkVerb } from './bulk-action.js';
import { explainReason } from './reasons.js';

export function FailuresScreen({ params, live }: ScreenProps): VNode {
  const { queue, search, header, all } = params;
  const filter: FailureFilter = { queue, search, header };
  const failures = useCall('failures', { ...filter, readAll: all !== undefined });
  const [dialog, start] = useAction();
  const found = failures.result ?? failures.update;
  const progress = failures.update && { ...failures.update, done: failures.update.read };
  const queues = new Set([
    queue,
    ...(live.overview?.queues ?? []).map(({ key, parked }) => (parked ? key : undefined)),
  ]);

  const reload = (): void => {
    failures.reload();
    live.refresh();
  };
  const act = (verb: BulkVerb, { id, queue: key, count, lastSeen, error, reason }: FailureGroup): void => {
    const action = bulkAction(
      verb,
      { ...filter, queue: key, group: id, count, lastSeen },
      error || reason,
      reload,
    );
    const run: Action['run'] = (running) => {
      // Readers of a queue take turns, so the action would wait for the rest of this read.
      failures.stop();
      return action.run(running);
    };
    start({ ...action, run });
  };

  return (
    <Page
      title="Failures"
      subtitle="Parked messages, grouped by their cause. They are read when you ask, and stay parked."
      actions={<button onClick={reload}>Refresh</button>}
    >
      <SearchForm
        label="Parked messages"
        button="Search"
        values={params}
        onSubmit={(values) => navigate('failures', values)}
      >
        <label class="grow">
          Search
          <input
            type="search"
            name="search"
            placeholder={`Text in ${settings.redacts ? 'a' : 'a body,'} header, id or error`}
          />
        </label>
        <label>
          Header
          <input name="header" placeholder="name=value" pattern="[^=]+=.*" title="name=value" />
        </label>
        <label>
          Queue
          <select name="queue">
            <option value="">All queues</option>
            {[...queues].map(
              (key) =>
                key && (
                  <option key={key} value={key}>
                    {key}
                  </option>
                ),
            )}
          </select>
        </label>
      </SearchForm>
      <CallState label="Reading the parked messages" of={failures} progress={progress} />
      {found?.unreadable.map(({ queue: key, error }) => (
        <Notice key={key} level="critical" title={`The parked messages of ${key} cannot be read`}>
          {error}
        </Notice>
      ))}
      {found && !failures.isLoading && (found.isPartial || !failures.result) && (
        <Notice
          level="warning"
          title={`This shows only a part: ${number(found.read)} of ${plural(found.total, 'parked message')}`}
          action={
            all === undefined && (
              <a class="button" href={href('failures', { ...filter, all: 1 })}>
                Read all
              </a>
            )
          }
        >
          The oldest were read. The others may belong to these groups, or have other causes.
        </Notice>
      )}
      {found && found.groups.length > 0 && <Groups {...found} filter={filter} onAct={act} />}
      {failures.result?.groups.length === 0 &&
        failures.result.unreadable.length === 0 &&
        !failures.isLoading && (
          <div class="card">
            {search || header ? (
              <Empty title="No parked message matches">
                {settings.redacts && 'Bodies are redacted here, so they are not searched. '}
                <a href={href('failures')}>Show all failures</a>
              </Empty>
            ) : (
              <Empty icon="good" title="No message is parked">
                A message appears here when its last retry has failed.
              </Empty>
            )}
          </div>
        )}
      {dialog}
    </Page>
  );
}

interface GroupsProps extends Failures {
  readonly filter: FailureFilter;
  readonly onAct: (verb: BulkVerb, group: FailureGroup) => void;
}

function Groups({ groups, hasMoreGroups, filter, onAct }: GroupsProps): VNode {
  const total = groups.reduce((sum, { count }) => sum + count, 0);
  const cause = ({ id, queue, reason, error }: FailureGroup): VNode => (
    <>
      <a class="row-title clamp" href={href('group', { ...filter, queue, group: id })}>
        {error || reason}
      </a>
      <div class="muted small">
        <span class="badge">{queue}</span> <span class="badge warning">{reason}</span>
      </div>
      <div class="muted small">{explainReason(reason)}</div>
    </>
  );
  const actions = (group: FailureGroup): VNode => (
    <div class="actions">
      <button onClick={() => onAct('replay', group)}>Replay</button>
      <button onClick={() => onAct('discard', group)}>Discard</button>
    </div>
  );
  return (
    <Card title={`${plural(total, 'message')} in ${plural(groups.length, 'group')}`}>
      <Table
        rows={groups}
        keyOf={({ queue, id }) => `${queue} ${id}`}
        columns={[
          { title: 'Cause', kind: 'main', cell: cause },
          { title: 'Messages', kind: 'number', cell: ({ count }) => <strong>{number(count)}</strong> },
          { title: 'First seen', cell: ({ firstSeen }) => <Time at={firstSeen} /> },
          { title: 'Last seen', cell: ({ lastSeen }) => <Time at={lastSeen} /> },
          !settings.readOnly && { title: 'Actions', kind: 'actions', cell: actions },
        ]}
      />
      {hasMoreGroups && (
        <p class="card-foot muted">
          These are the {groups.length} largest groups. Search to find the others.
        </p>
      )}
    </Card>
  );
}
