import type { VNode } from 'preact';
import { plural } from '../format.js';
import { href } from '../router.js';
import { Code } from '../ui/code.js';
import { Card, Empty, Page, type ScreenProps } from '../ui/layout.js';
import { CallState } from '../ui/loading.js';
import { Time } from '../ui/time.js';
import { useCall } from '../use-call.js';
import { SagaBadge } from './sagas.js';

export function SagaScreen({ params: { name = '', key = '' } }: ScreenProps): VNode {
  const loaded = useCall('saga', { name, key });
  const saga = loaded.result;
  return (
    <Page
      title={key || 'Saga'}
      back={{
        href: href('sagas', { name, status: saga?.outcome === undefined ? undefined : 'ended' }),
        title: 'Sagas',
      }}
      subtitle={
        <>
          {name} {saga && <SagaBadge outcome={saga.outcome} />}
        </>
      }
      actions={<button onClick={loaded.reload}>Refresh</button>}
    >
      <CallState label="Loading the saga" of={loaded} />
      {saga === null && (
        <div class="card">
          <Empty title="There is no saga with this key">
            It has not started, or it ended longer ago than keepEnded.
          </Empty>
        </div>
      )}
      {saga && (
        <div class="columns">
          <Card title="Timeline">
            <ol class="timeline">
              {saga.omittedSteps > 0 && (
                <li class="muted">Not kept: {plural(saga.omittedSteps, 'earlier step')}</li>
              )}
              {saga.history.map(({ at, title, details }, index) => (
                <li key={index}>
                  <strong>{title}</strong> <Time at={at} />
                  {details.map((detail, line) => (
                    <div key={line} class="muted small">
                      {detail}
                    </div>
                  ))}
                </li>
              ))}
              {saga.timeouts.map(({ name: timeout, at }) => (
                <li key={timeout} class="future">
                  <strong>Timeout {timeout}</strong> <Time at={at} />
                  <div class="muted small">Runs then, unless a step clears it or ends the saga</div>
                </li>
              ))}
            </ol>
          </Card>
          <Card title="State">
            <Code label="State" {...saga.state} />
            {saga.state.note && <p class="card-foot muted">{saga.state.note}</p>}
            {saga.state.isCut && <p class="card-foot muted">This shows only the start.</p>}
          </Card>
        </div>
      )}
    </Page>
  );
}
