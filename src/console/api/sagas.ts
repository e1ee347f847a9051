import type { SagaHistoryEntry, Sagas, SagaSummary as StoredSaga } from '../../sagas/read/sagas.js';
import { RabbitError } from '../../util/errors.js';
import type { Calls, SagaDetail, SagaFilter, SagaList, SagaSummary } from '../api-types.js';
import { describeBody, readPayload } from './body.js';
import type { CallContext, ConsoleSource } from './source.js';

const PAGE_SIZE = 50;

const STEP_TITLES: Readonly<Record<SagaHistoryEntry['kind'], string>> = {
  start: 'Started by',
  message: 'Received',
  timeout: 'Timeout',
  'after-end': 'After the end, received',
  ignored: 'Ignored',
};

export async function listSagas({ source }: CallContext, filter: SagaFilter): Promise<SagaList> {
  const sagas = sagasOf(source);
  const counts = await sagas.counts({ idleFor: filter.idleFor });
  const name = filter.name ?? counts[0]?.name;
  const found = await sagas.list({ ...filter, name, limit: PAGE_SIZE + 1 });
  return {
    names: counts.map((each) => each.name),
    name,
    counts: counts.find((each) => each.name === name),
    sagas: found.slice(0, PAGE_SIZE).map(summarize),
    after: found[PAGE_SIZE] && found[PAGE_SIZE - 1]!.cursor,
  };
}

export async function showSaga(
  { source }: CallContext,
  { name, key }: Calls['saga']['input'],
): Promise<SagaDetail | null> {
  const saga = await sagasOf(source).get(name, key);
  if (!saga) return null;
  const state = readPayload(saga.state, saga.state === undefined ? undefined : source.redact);
  return {
    ...summarize(saga),
    state: describeBody(state, state.content.length),
    timeouts: saga.timeouts.map((timeout) => ({ name: timeout.name, at: timeout.dueAt.getTime() })),
    history: saga.history.map(describeStep),
    omittedSteps: saga.steps - saga.history.length,
  };
}

function sagasOf({ sagas }: ConsoleSource): Sagas {
  if (sagas) return sagas;
  throw new RabbitError('INVALID_CONFIG', 'This app has no sagas.');
}

function summarize({ key, outcome, startedAt, updatedAt }: StoredSaga): SagaSummary {
  return { key, outcome, startedAt: startedAt.getTime(), updatedAt: updatedAt.getTime() };
}

function describeStep(step: SagaHistoryEntry): SagaDetail['history'][number] {
  const { at, kind, trigger, method, messageId, published, timeoutsSet, outcome } = step;
  const details = [
    method && `Ran ${method}()`,
    published.length > 0 && `Published ${published.join(', ')}`,
    timeoutsSet.length > 0 && `Set the timeout ${timeoutsSet.join(', ')}`,
    outcome !== undefined && `Ended as ${outcome}`,
    `Message ${messageId}`,
  ];
  return {
    at: at.getTime(),
    title: `${STEP_TITLES[kind]} ${trigger}`,
    details: details.filter((each) => typeof each === 'string'),
  };
}
