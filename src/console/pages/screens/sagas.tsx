import type { VNode } from 'preact';
import type { SagaStatus, SagaSummary } from '../../api-types.js';
import { duration, number } from '../format.js';
import { href, navigate } from '../router.js';
import { Card, Empty, Page, type ScreenProps } from '../ui/layout.js';
import { CallState } from '../ui/loading.js';
import { SearchForm } from '../ui/search-form.js';
import { Table } from '../ui/table.js';
import { Time } from '../ui/time.js';
import { useCall } from '../use-call.js';

const HOUR = 3_600_000;
const IDLE_TIMES = [HOUR / 60, HOUR / 4, HOUR, 24 * HOUR, 7 * 24 * HOUR];
const TITLES: Readonly<Record<SagaStatus, string>> = { open: 'Open', idle: 'Idle', ended: 'Ended' };

export function SagasScreen({ params }: ScreenProps): VNode {
  const status = params.status === 'idle' || params.status === 'ended' ? params.status : 'open';
  const idleFor = Number(params.idleFor) || HOUR;
  const list = useCall('sagas', { name: params.name, status, idleFor, after: params.after });
  const { names = [], name = params.name, sagas = [], counts, after } = list.result ?? {};
  const view = { name, status, idleFor: params.idleFor };
  const change = (param: string) => (event: Event) =>
    navigate('sagas', { ...view, [param]: (event.target as HTMLSelectElement).value });

  return (
    <Page
      title="Sagas"
      subtitle="Business processes, each under its own key. An idle one is open, has had no step for a while, and has no timeout to come."
      actions={<button onClick={list.reload}>Refresh</button>}
    >
      <div class="filters">
        <nav class="tabs" aria-label="Status">
          {Object.entries(TITLES).map(([each, title]) => (
            <a
              key={each}
              href={href('sagas', { ...view, status: each })}
              aria-current={each === status ? 'page' : undefined}
            >
              {title} {counts && number(counts[each as SagaStatus])}
            </a>
          ))}
        </nav>
        {names.length > 1 && (
          <label>
            Saga
            <select value={name} onChange={change('name')}>
              {names.map((each) => (
                <option key={each} value={each}>
                  {each}
                </option>
              ))}
            </select>
          </label>
        )}
        {status === 'idle' && (
          <label>
            No step for
            <select value={idleFor} onChange={change('idleFor')}>
              {IDLE_TIMES.map((time) => (
                <option key={time} value={time}>
                  {duration(time)}
                </option>
              ))}
            </select>
          </label>
        )}
      </div>
      <CallState label="Loading the sagas" of={list} />
      {list.result && (
        <Card
          title={name ?? 'No saga has started yet'}
          actions={
            name && (
              <SearchForm
                label="Saga"
                button="Look up"
                values={{}}
                onSubmit={({ key }) => navigate('saga', { name, key })}
              >
                <input type="search" name="key" required aria-label="Key" placeholder="Key" />
              </SearchForm>
            )
          }
        >
          {sagas.length === 0 ? (
            <Empty icon="sagas" title={`No saga is ${status}`} />
          ) : (
            <Table
              rows={sagas}
              keyOf={({ key }) => key}
              columns={[
                {
                  title: 'Key',
                  kind: 'main',
                  cell: ({ key }) => (
                    <a class="row-title" href={href('saga', { name, key })}>
                      {key}
                    </a>
                  ),
                },
                { title: 'Status', cell: ({ outcome }) => <SagaBadge outcome={outcome} /> },
                { title: 'Started', cell: ({ startedAt }) => <Time at={startedAt} /> },
                { title: 'Last step', cell: ({ updatedAt }) => <Time at={updatedAt} /> },
              ]}
            />
          )}
          {(params.after ?? after) && (
            <div class="card-foot actions">
              {params.after && <a href={href('sagas', view)}>First page</a>}
              {after && <a href={href('sagas', { ...view, after })}>Next page</a>}
            </div>
          )}
        </Card>
      )}
    </Page>
  );
}

export function SagaBadge({ outcome }: Pick<SagaSummary, 'outcome'>): VNode {
  return outcome === undefined ? (
    <span class="badge info">open</span>
  ) : (
    <span class="badge">ended: {outcome}</span>
  );
}
