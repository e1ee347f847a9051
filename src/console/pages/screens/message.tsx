import type { VNode } from 'preact';
import type { MessageDetail } from '../../api-types.js';
import { number } from '../format.js';
import { href, navigate } from '../router.js';
import { settings } from '../server.js';
import { type Outcome, useAction } from '../ui/action-dialog.js';
import { Code } from '../ui/code.js';
import { Card, Empty, Fields, Notice, Page, type ScreenProps } from '../ui/layout.js';
import { CallState } from '../ui/loading.js';
import { Time } from '../ui/time.js';
import { useCall } from '../use-call.js';
import { bulkAction, type BulkVerb } from './bulk-action.js';
import { BodyCard } from './message-body.js';
import { explainReason } from './reasons.js';

export function MessageScreen({ params: { queue = '', ref = '' }, live }: ScreenProps): VNode {
  const loaded = useCall('message', { queue, ref });
  const [dialog, start] = useAction();
  const message = loaded.result;
  const group = { queue, group: message?.group };

  const after = ({ level }: Outcome): void => {
    live.refresh();
    if (level !== 'critical') navigate('group', group);
  };
  const act = (verb: BulkVerb): void =>
    start(bulkAction(verb, { queue, refs: [ref], count: 1 }, message?.messageId, after));

  return (
    <Page
      title="Message"
      subtitle={message && <code>{message.messageId || 'No message id'}</code>}
      back={
        message
          ? { href: href('group', group), title: 'Its group' }
          : { href: href('failures'), title: 'Failures' }
      }
      actions={
        message &&
        !settings.readOnly && (
          <>
            <button onClick={() => act('replay')}>Replay</button>
            <button onClick={() => act('discard')}>Discard</button>
          </>
        )
      }
    >
      <CallState label="Looking for the message" of={loaded} progress={loaded.update} />
      {message === null && (
        <div class="card">
          <Empty title="This message is no longer parked">It has been replayed or discarded.</Empty>
        </div>
      )}
      {message && (
        <>
          <Notice level="warning" title={message.causes[0] ?? `Reason: ${message.reason}`}>
            {explainReason(message.reason)}
          </Notice>
          <div class="columns">
            <div class="stack">
              <BodyCard
                address={{ queue, ref }}
                message={message}
                onEdit={(action) => start({ ...action, after })}
              />
              <Causes {...message} />
            </div>
            <Details queue={queue} message={message} />
          </div>
        </>
      )}
      {dialog}
    </Page>
  );
}

function Causes({ causes, stack }: MessageDetail): VNode | null {
  if (causes.length < 2 && !stack) return null;
  return (
    <Card title="Causes and stack">
      {causes.length > 1 && (
        <ol class="causes">
          {causes.map((cause, index) => (
            <li key={index}>{cause}</li>
          ))}
        </ol>
      )}
      {stack && <Code label="Stack trace" format="trace" text={stack} />}
    </Card>
  );
}

function Details({ queue, message }: { queue: string; message: MessageDetail }): VNode {
  const { reason, errorType, attempts, failedAt, exchange, routingKey, traceId, headers, properties } =
    message;
  return (
    <div class="stack">
      <Card title="Failure">
        <Fields
          of={[
            ['Queue', queue],
            ['Reason', <span class="badge warning">{reason}</span>],
            ['Error class', errorType],
            ['Attempts', number(attempts)],
            ['Failed', <Time at={failedAt} />],
            ['Exchange', exchange || '(default)'],
            [
              'Routing key',
              routingKey && (
                <a href={href('topology', { exchange, key: routingKey, trace: 1 })}>{routingKey}</a>
              ),
            ],
            ['Trace id', traceId && <code>{traceId}</code>],
          ]}
        />
      </Card>
      <Card title="Headers">
        {headers.length > 0 ? <Fields of={headers} /> : <p class="card-foot muted">None</p>}
      </Card>
      {properties.length > 0 && (
        <Card title="Properties">
          <Fields of={properties} />
        </Card>
      )}
    </div>
  );
}
