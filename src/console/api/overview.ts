import { AdminClient } from '../../admin/admin-client.js';
import type { QueueOverview } from '../../admin/dead-letters/triage.js';
import type { QueueSettings } from '../../config/settings.js';
import type { InstanceConsumer } from '../../control/protocol.js';
import { brokerQueuesOf } from '../../topology/partition-names.js';
import type { Overview, QueueSummary } from '../api-types.js';
import { findInstances, instanceName } from './instances.js';
import { findProblems, type QueueFacts } from './problems.js';
import { type CallContext, type ConsoleSource, findOutage } from './source.js';

/** When instances differ, the first of these states that one of them has is shown. */
const STATES_BY_URGENCY = ['stalled', 'recovering', 'paused', 'starting', 'running', 'stopped'];
const BREAKERS_BY_URGENCY = ['open', 'probing', 'closed'];

/** Counts the queues and asks the instances. It reads no message, so the page can poll it. */
export async function buildOverview({ source, signal }: CallContext): Promise<Overview> {
  const outage = findOutage(source);
  const [counts, instances, partitions] = await Promise.all([
    outage ? [] : source.admin.overview({ wait: false, signal }),
    findInstances(source),
    outage ? undefined : countPartitions(source, signal),
  ]);
  const { settings, routing } = source.plan();
  const consumers = instances.answers.flatMap((instance) => instance.consumers);
  // A parking queue is counted in the row of the queue whose messages it holds.
  const isListed = ({ name }: QueueSettings): boolean =>
    !routing.isParkingQueue(name) || consumers.some((consumer) => consumer.name === name);
  const queues = settings.queues.filter(isListed).map((queue): QueueFacts => {
    const found = counts.find((each) => each.queue === queue.key);
    // A parking queue with its own entry may have a handler, whose consumer looks like a reader.
    const counted = found && routing.queues.has(queue.parkIn ?? '') ? { ...found, beingRead: false } : found;
    const own = consumers.filter(({ name }) => name === queue.name);
    return { settings: queue, counted, consumers: own, summary: summarize(queue, counted, own) };
  });
  const parkedByQueue = new Map(counts.map(({ parkingQueue, parked }) => [parkingQueue, parked ?? 0]));
  const outbox = instances.answers.find((instance) => instance.outbox)?.outbox;
  const node = source.transport.status().find((status) => status.node)?.node;
  return {
    at: Date.now(),
    broker: { isUp: !outage, detail: outage ?? node ?? '' },
    problems: findProblems(source, queues, instances),
    queues: queues.map(({ summary }) => ({
      ...summary,
      canPause: summary.canPause && !outage,
      partitions: partitions?.get(summary.key),
    })),
    parked: outage ? undefined : [...parkedByQueue.values()].reduce((sum, count) => sum + count, 0),
    instances: instances.answers.map(instanceName),
    hasControl: settings.control ?? false,
    outbox: outbox && { backlog: outbox.backlog, oldestAge: outbox.oldestAge },
  };
}

/** The ready messages of each partition, by the queue's key. A queue with a missing partition is left out. */
async function countPartitions(
  { transport, plan }: ConsoleSource,
  signal: AbortSignal,
): Promise<Map<string, number[]>> {
  const client = new AdminClient(transport, plan().settings, signal);
  const counts = new Map<string, number[]>();
  for (const queue of plan().settings.queues.filter(({ partitions }) => partitions !== undefined)) {
    const found = await Promise.all(brokerQueuesOf(queue).map((name) => client.inspect(name))).catch(
      () => undefined,
    );
    if (found)
      counts.set(
        queue.key,
        found.map(({ messages }) => messages),
      );
  }
  return counts;
}

function summarize(
  queue: QueueSettings,
  counted: QueueOverview | undefined,
  consumers: readonly InstanceConsumer[],
): QueueSummary {
  const state = STATES_BY_URGENCY.find((each) => consumers.some((consumer) => consumer.state === each));
  return {
    key: queue.key,
    name: queue.name,
    type: queue.type,
    ready: counted?.messages ?? undefined,
    parked: counted?.parked ?? undefined,
    isBeingRead: counted?.beingRead ?? false,
    consumers: counted?.consumers ?? undefined,
    handlers: [...new Set(consumers.flatMap(({ handlers }) => handlers))],
    instances: consumers.length,
    pausedInstances: consumers.filter((consumer) => consumer.state === 'paused').length,
    canPause: consumers.length > 0 && !queue.autoDelete,
    state: state ?? stateWithoutHandlers(queue, counted),
    breaker: BREAKERS_BY_URGENCY.find((each) => consumers.some(({ breaker }) => breaker === each)),
  };
}

function stateWithoutHandlers(queue: QueueSettings, counted: QueueOverview | undefined): string {
  if (!counted || queue.exclusive || queue.perInstance) return 'unknown';
  if (counted.consumers === null) return queue.autoDelete ? 'no consumer' : 'unavailable';
  if (counted.consumers > 0) return 'consumed';
  return queue.messageTtl === undefined ? 'no consumer' : 'delays messages';
}
