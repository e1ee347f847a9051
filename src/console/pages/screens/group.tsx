import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { MessageSummary } from '../../api-types.js';
import { number, plural } from '../format.js';
import { href, navigate } from '../router.js';
import { settings } from '../server.js';
import { useAction } from '../ui/action-dialog.js';
import { Card, Empty, Page, type ScreenProps } from '../ui/layout.js';
import { CallState } from '../ui/loading.js';
import { Table } from '../ui/table.js';
import { Time } from '../ui/time.js';
import { useCall } from '../use-call.js';
import { bulkAction, type BulkVerb } from './bulk-action.js';
import { explainReason } from './reasons.js';

const PAGE_SIZE = 50;
const MAX_LISTED = 500;

/** The messages of one group of failures. */
export function GroupScreen({ params, live }: ScreenProps): VNode {
  const { queue = '', group, search, header } = params;
  const limit = Math.min(Number(params.limit) || PAGE_SIZE, MAX_LISTED);
  const list = useCall('messages', { queue, group, search, header, limit });
  const [ticked, setTicked] = useState<ReadonlySet<string>>(new Set());
  const [dialog, start] = useAction();
  const { messages = [], hasMore = false } = list.result ?? {};
  const selected = messages.filter(({ ref }) => ticked.has(ref));
  const [first] = messages;

  const toggle = (ref: string): void =>
    setTicked(new Set(ticked.has(ref) ? [...ticked].filter((each) => each !== ref) : [...ticked, ref]));
  const act = (verb: BulkVerb): void => {
    const input = { queue, refs: selected.map(({ ref }) => ref), count: selected.length };
    const after = (): void => {
      setTicked(new Set());
      list.reload();
      live.refresh();
    };
    start(bulkAction(verb, input, undefined, after));
  };
  const isAllSelected = selected.length === messages.length;
  const actions = !settings.readOnly && (
    <>
      <button onClick={() => setTicked(new Set(isAllSelected ? [] : messages.map(({ ref }) => ref)))}>
        {isAllSelected ? 'Select none' : `Select all ${number(messages.length)}`}
      </button>
      <button class="primary" disabled={selected.length === 0} onClick={() => act('replay')}>
        Replay selected
      </button>
      <button disabled={selected.length === 0} onClick={() => act('discard')}>
        Discard selected
      </button>
    </>
  );
  const checkbox = ({ ref, messageId }: MessageSummary): VNode => (
    <input
      type="checkbox"
      aria-label={`Select ${messageId ?? 'message'}`}
      checked={ticked.has(ref)}
      onChange={() => toggle(ref)}
    />
  );
  const summary = ({ ref, messageId, error, preview }: MessageSummary): VNode => (
    <>
      <a class="row-title clamp" href={href('message', { queue, ref })}>
        {messageId || 'No message id'}
      </a>
      <div class="small clamp">{error}</div>
      <code class="muted clamp">{preview}</code>
    </>
  );

  return (
    <Page
      title={`Parked in ${queue}`}
      back={{ href: href('failures', { search, header }), title: 'Failures' }}
      subtitle={
        first && (
          <>
            <span class="badge warning">{first.reason}</span> {explainReason(first.reason)}
          </>
        )
      }
    >
      <CallState label="Reading the parked messages" of={list} progress={list.update} />
      {first && (
        <Card
          title={`${hasMore ? 'The oldest ' : ''}${plural(messages.length, 'message')}`}
          actions={actions}
        >
          <Table
            rows={messages}
            keyOf={({ ref }, index) => `${ref} ${index}`}
            columns={[
              !settings.readOnly && { title: 'Select', kind: 'select', cell: checkbox },
              { title: 'Message', kind: 'main', cell: summary },
              { title: 'Routing key', cell: ({ routingKey }) => <code class="key">{routingKey}</code> },
              { title: 'Attempts', kind: 'number', cell: ({ attempts }) => number(attempts) },
              { title: 'Failed', cell: ({ failedAt }) => <Time at={failedAt} /> },
            ]}
          />
          {hasMore && (
            <p class="card-foot muted">
              This shows only a part of the group. On Failures you can search it, or act on all of it.{' '}
              {limit < MAX_LISTED && (
                <button onClick={() => navigate('group', { ...params, limit: MAX_LISTED })}>
                  Show up to {MAX_LISTED}
                </button>
              )}
            </p>
          )}
        </Card>
      )}
      {list.result && !first && (
        <div class="card">
          <Empty icon="good" title="No message of this group is parked now">
            <a href={href('failures')}>Show all failures</a>
          </Empty>
        </div>
      )}
      {dialog}
    </Page>
  );
}
