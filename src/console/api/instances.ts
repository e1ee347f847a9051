import { hostname } from 'node:os';
import type { Instance, InstanceStatus } from '../../control/protocol.js';
import { errorMessage } from '../../util/errors.js';
import type { ControlResult } from '../api-types.js';
import { type ConsoleSource, requireBroker } from './source.js';

/** Shorter than the interval at which the page polls, so that one frozen instance does not hold up the counts. */
const STATUS_TIMEOUT = 2000;

export type InstanceSummary = Pick<
  InstanceStatus,
  'host' | 'pid' | 'consumers' | 'outbox' | 'mismatches' | 'migrating'
>;

export interface Instances {
  readonly answers: readonly InstanceSummary[];
  /** How many instances are connected, but did not answer. */
  readonly silent: number;
  readonly error?: string;
}

export function instanceName({ host, pid }: Pick<Instance, 'host' | 'pid'>): string {
  return `${host} (pid ${pid})`;
}

/** Asks all instances if the configuration has `control: true`. Otherwise only the serving app is known. */
export async function findInstances(source: ConsoleSource): Promise<Instances> {
  const canAsk =
    source.plan().settings.control && source.transport.status().every(({ state }) => state === 'up');
  if (!canAsk) return { answers: ownInstance(source), silent: 0 };
  try {
    const { answers, expected } = await source.control.status({ timeout: STATUS_TIMEOUT });
    return { answers, silent: expected - answers.length };
  } catch (error) {
    return { answers: ownInstance(source), silent: 0, error: errorMessage(error) };
  }
}

export async function pauseOrResume(
  verb: 'pause' | 'resume',
  source: ConsoleSource,
  queue: string,
): Promise<ControlResult> {
  requireBroker(source);
  if (source.app && !source.plan().settings.control) {
    await source.app.consumers[verb](queue);
    return { instances: [{ name: instanceName({ host: hostname(), pid: process.pid }) }] };
  }
  const { answers, expected } = await source.control[verb](queue);
  const answered = answers
    .filter(({ outcome }) => outcome !== 'no-handler')
    .map((answer) => ({
      name: instanceName(answer),
      ...(answer.outcome === 'failed' && { error: answer.reason ?? '' }),
    }));
  const silent = Array.from({ length: expected - answers.length }, () => ({
    name: 'An instance',
    error: 'no answer',
  }));
  return { instances: [...answered, ...silent] };
}

function ownInstance({ app, plan }: ConsoleSource): InstanceSummary[] {
  if (!app) return [];
  const handlers = app.consumers.handlerSummaries();
  const consumers = app.status().consumers.map((status) => ({
    ...status,
    name: plan().settings.queues.find(({ key }) => key === status.queue)!.name,
    handlers: handlers.filter(({ queue }) => queue === status.queue).map(({ name }) => name),
  }));
  const outbox = app.features.map((feature) => feature.status?.().outbox).find(Boolean);
  return [{ host: hostname(), pid: process.pid, consumers, outbox, mismatches: [], migrating: [] }];
}
