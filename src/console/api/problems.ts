import type { QueueOverview } from '../../admin/dead-letters/triage.js';
import type { QueueSettings } from '../../config/settings.js';
import type { InstanceConsumer } from '../../control/protocol.js';
import { formatDuration } from '../../util/duration.js';
import type { Problem, QueueSummary } from '../api-types.js';
import type { Instances, InstanceSummary } from './instances.js';
import type { ConsoleSource } from './source.js';

const OLD_OUTBOX_MESSAGE = 60_000;

export interface QueueFacts {
  readonly settings: QueueSettings;
  readonly counted: QueueOverview | undefined;
  readonly consumers: readonly InstanceConsumer[];
  readonly summary: QueueSummary;
}

/** Lists what needs attention, each with what to do: first what stops work, then the most parked messages. */
export function findProblems(
  source: ConsoleSource,
  queues: readonly QueueFacts[],
  instances: Instances,
): Problem[] {
  const mostParkedFirst = queues.toSorted((a, b) => (b.summary.parked ?? 0) - (a.summary.parked ?? 0));
  const all = [
    ...brokerProblems(source, instances),
    ...mostParkedFirst.flatMap((queue) => [...queueProblems(queue)]),
    ...instances.answers.flatMap((instance) => [...instanceProblems(instance)]),
  ];
  const distinct = [...new Map(all.map((problem) => [problem.title, problem])).values()];
  return distinct.sort((a, b) => Number(b.level === 'critical') - Number(a.level === 'critical'));
}

function* brokerProblems(
  { transport, app }: ConsoleSource,
  { silent, error }: Instances,
): Generator<Problem> {
  const blocked = transport.status().find(({ state }) => state === 'blocked');
  if (blocked)
    yield critical(
      'RabbitMQ blocks publishers',
      `It reports: ${blocked.reason}. Free memory or disk space on the broker.`,
    );
  for (const { state, reason } of app?.status().delays ?? [])
    yield (state === 'down' ? critical : warning)('Delayed messages and retries are affected', reason);
  if (error !== undefined) yield warning('The other instances cannot be asked', error);
  if (silent > 0)
    yield warning(
      `${count(silent, 'instance')} did not answer`,
      'The process may be frozen or overloaded. Check its log.',
    );
}

function* queueProblems({ settings, counted, consumers, summary }: QueueFacts): Generator<Problem> {
  const { key: queue, state, breaker, ready = 0, parked = 0 } = summary;
  if (state === 'stalled' || state === 'recovering') {
    const reason = consumers.find((consumer) => consumer.state === state)?.reason;
    // While the broker is down, every consumer is recovering, and the page says why.
    if (counted || state === 'stalled')
      yield critical(`The consumer of ${queue} is ${state}`, reason ?? 'Check the log of the app.');
  }
  if (state === 'unavailable')
    yield { ...critical(`${queue} cannot be counted`, counted?.problem ?? ''), action: 'topology' };
  else if (counted?.parkingQueue && counted.parked === null)
    yield warning(`The parked messages of ${queue} cannot be counted`, counted.problem ?? '');
  if (breaker === 'open' || breaker === 'probing') {
    const advice =
      'Its handler keeps failing, so messages wait. Fix what the handler depends on; the breaker closes by itself.';
    yield critical(`The circuit breaker of ${queue} is open`, advice);
  }
  if (parked > 0 && !summary.isBeingRead) {
    const owners = [queue, ...counted!.sharedWith].sort();
    const advice = 'Nothing retries a parked message. Find the cause, and then replay or discard.';
    const problem = warning(`${count(parked, 'message')} parked from ${owners.join(', ')}`, advice);
    yield { ...problem, action: 'failures', ...(owners.length === 1 && { queue }) };
  }
  if (summary.isBeingRead) {
    const problem = warning(
      `Messages are parked from ${queue}`,
      'They are being read, and are counted again afterwards.',
    );
    yield { ...problem, queue, action: 'failures' };
  }
  if (state === 'paused')
    yield {
      ...warning(`${queue} is paused`, 'Its messages wait until it is resumed.'),
      queue,
      action: 'resume',
    };
  if (state === 'no consumer' && ready > 0 && settings.type !== 'stream')
    yield warning(
      `Nothing consumes ${queue}`,
      `It holds ${count(ready, 'message')}. Start the app that handles it.`,
    );
}

function* instanceProblems({ outbox, mismatches, migrating }: InstanceSummary): Generator<Problem> {
  if (outbox?.state === 'down') yield critical('The outbox cannot use its database', outbox.reason ?? '');
  if (outbox && outbox.refused > 0)
    yield warning(
      'The broker refuses messages of the outbox',
      "They are kept and retried. The app's log has the cause.",
    );
  else if (outbox && outbox.oldestAge > OLD_OUTBOX_MESSAGE) {
    const age = formatDuration(Math.round(outbox.oldestAge / 60_000) * 60_000);
    yield warning(
      'The outbox is behind',
      `Its oldest message has waited ${age}. Check that an instance runs the relay, and reaches the broker.`,
    );
  }
  for (const { queue, differences } of mismatches)
    yield {
      ...warning(`${queue} differs from the configuration`, `${differences.join('; ')}. Run warren migrate.`),
      action: 'topology',
    };
  for (const queue of migrating)
    yield warning(`${queue} is being migrated`, 'Its consumers and sends wait until warren migrate ends.');
}

function critical(title: string, advice: string): Problem {
  return { level: 'critical', title, advice };
}

function warning(title: string, advice: string): Problem {
  return { level: 'warning', title, advice };
}

function count(amount: number, noun: string): string {
  return `${amount.toLocaleString('en')} ${noun}${amount === 1 ? '' : 's'}`;
}
