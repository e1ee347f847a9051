import type { VNode } from 'preact';
import type { RecurringMessage, ScheduleChange, WaitingMessage } from '../../api-types.js';
import { address, exactTime } from '../format.js';
import { href, navigate } from '../router.js';
import { call, settings } from '../server.js';
import { type Action, type Outcome, useAction } from '../ui/action-dialog.js';
import { Card, Empty, Page, type ScreenProps } from '../ui/layout.js';
import { CallState } from '../ui/loading.js';
import { SearchForm } from '../ui/search-form.js';
import { Table } from '../ui/table.js';
import { Time } from '../ui/time.js';
import { useCall } from '../use-call.js';

type ScheduleAction = (message: WaitingMessage) => Omit<Action, 'after'>;

export function SchedulesScreen({ params }: ScreenProps): VNode {
  const { prefix, after } = params;
  const list = useCall('schedules', { prefix, after });
  const [dialog, start] = useAction();
  const { waiting, recurring = [] } = list.result ?? {};
  const actions = (message: WaitingMessage): VNode =>
    message.isSagaTimeout ? (
      <span class="badge">saga timeout</span>
    ) : (
      <div class="actions">
        {Object.entries({ 'Send now': sendNow, Move: move, Cancel: cancel }).map(([label, action]) => (
          <button key={label} onClick={() => start({ ...action(message), after: list.reload })}>
            {label}
          </button>
        ))}
      </div>
    );

  return (
    <Page
      title="Schedules"
      subtitle="Messages that wait in PostgreSQL. Those published with only a delay wait in the broker, and are not listed."
      actions={<button onClick={list.reload}>Refresh</button>}
    >
      <SearchForm
        label="Schedules"
        button="Search"
        values={params}
        onSubmit={(values) => navigate('schedules', values)}
      >
        <label class="grow">
          Schedule id starts with
          <input type="search" name="prefix" />
        </label>
      </SearchForm>
      <CallState label="Loading the schedules" of={list} />
      {list.result && (
        <Card title="Waiting">
          {!waiting && (
            <Empty title="There is no database to read">Start warren ui with --database-url.</Empty>
          )}
          {waiting?.length === 0 && (
            <Empty icon="schedules" title={prefix ? 'No waiting message matches' : 'No message is waiting'}>
              A message appears here when it is published through the outbox with a scheduleId.
            </Empty>
          )}
          {waiting && waiting.length > 0 && (
            <Table
              rows={waiting}
              keyOf={({ id }) => id}
              columns={[
                { title: 'Message', kind: 'main', cell: summary },
                { title: 'Due', cell: ({ at }) => <Time at={at} /> },
                !settings.readOnly && { title: 'Actions', kind: 'actions', cell: actions },
              ]}
            />
          )}
          {(after ?? list.result.after) && (
            <div class="card-foot actions">
              {after && <a href={href('schedules', { prefix })}>First page</a>}
              {list.result.after && (
                <a href={href('schedules', { prefix, after: list.result.after })}>Next page</a>
              )}
            </div>
          )}
        </Card>
      )}
      {recurring.length > 0 && (
        <Card title="Recurring">
          <Table
            rows={recurring}
            keyOf={({ id }) => id}
            columns={[
              { title: 'Message', kind: 'main', cell: summary },
              { title: 'Cron', cell: ({ cron }) => <code>{cron}</code> },
              { title: 'Time zone', cell: ({ timeZone }) => timeZone },
              { title: 'Next', cell: ({ at }) => (at === undefined ? 'never' : <Time at={at} />) },
            ]}
          />
          <p class="card-foot muted">
            These come from the configuration. To change one, edit it there and deploy.
          </p>
        </Card>
      )}
      {dialog}
    </Page>
  );
}

function summary(message: WaitingMessage | RecurringMessage): VNode {
  return (
    <>
      <strong>{message.id}</strong>
      <div class="muted small">{address(message)}</div>
      <code class="muted clamp">{message.preview}</code>
    </>
  );
}

function outcomeOf({ wasWaiting }: ScheduleChange, title: string): Outcome {
  if (wasWaiting) return { level: 'good', title };
  return {
    level: 'warning',
    title: 'It was no longer waiting',
    detail: 'It has been sent or cancelled since.',
  };
}

const sendNow: ScheduleAction = (message) => ({
  title: `Send ${message.id} now?`,
  confirm: 'Send now',
  body: (
    <p>
      It goes to {address(message)} now, instead of on {exactTime(message.at)}.
    </p>
  ),
  run: async () =>
    outcomeOf(await call('moveSchedule', { id: message.id }), 'It is due now, and is being sent'),
});

const cancel: ScheduleAction = ({ id }) => ({
  title: `Cancel ${id}?`,
  confirm: 'Cancel the message',
  isDestructive: true,
  body: <p>The message is deleted, and is never sent. This cannot be undone.</p>,
  run: async () => outcomeOf(await call('cancelSchedule', { id }), 'Cancelled'),
});

const move: ScheduleAction = ({ id, at }) => ({
  title: `Move ${id}?`,
  confirm: 'Move',
  body: (
    <label>
      New time, in {Intl.DateTimeFormat().resolvedOptions().timeZone}
      <input
        type="datetime-local"
        name="at"
        required
        min={localTime(Date.now())}
        defaultValue={localTime(at)}
      />
    </label>
  ),
  async run({ form }) {
    const time = new Date(form.get('at') as string).getTime();
    return outcomeOf(await call('moveSchedule', { id, at: time }), `Moved to ${exactTime(time)}`);
  },
});

function localTime(at: number): string {
  return new Date(at - new Date(at).getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}
