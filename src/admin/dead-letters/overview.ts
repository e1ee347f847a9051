import type { Plan, QueuePlan } from '../../topology/plan.js';
import type { QueueCounts } from '../../transport/transport.js';
import { errorMessage, hasCode } from '../../util/errors.js';
import type { AdminClient } from '../admin-client.js';
import { inspectWhole } from '../partitioned-queue.js';
import { isReadInThisProcess, isReadLocked, withReadLock } from '../readers/read-lock.js';
import { isMissingQueue } from './scan.js';
import type { OverviewOptions, QueueOverview } from './triage.js';

/** Each count uses a channel of its own. */
const CONCURRENT_QUEUES = 8;

type ParkedCount = Pick<QueueOverview, 'parked' | 'beingRead' | 'problem'>;

/** Counts the messages of each configured queue and its parking queue, and reads none. Most parked messages first. */
export async function readOverview(
  client: AdminClient,
  plan: Plan,
  options: OverviewOptions & { readonly onWait?: () => void } = {},
): Promise<QueueOverview[]> {
  const queues = [...plan.queues.values()].filter(
    ({ name, perInstance }) => !perInstance && !plan.routing.isParkingQueue(name),
  );
  const parkedCounts = new Map<string, Promise<ParkedCount>>();
  const describe = async ({ key, name, parkIn }: QueuePlan): Promise<QueueOverview> => {
    const counts = await inspectWhole(client, plan.routing, name).catch(asProblem);
    if (parkIn !== undefined && !parkedCounts.has(parkIn))
      parkedCounts.set(parkIn, countParked(client, parkIn, options));
    const others = queues.filter(
      (other) => parkIn !== undefined && other.parkIn === parkIn && other.key !== key,
    );
    return {
      queue: key,
      name,
      messages: null,
      consumers: null,
      parkingQueue: parkIn ?? null,
      ...(parkIn === undefined ? { parked: null, beingRead: false } : await parkedCounts.get(parkIn)!),
      sharedWith: others.map((other) => other.key),
      ...counts,
    };
  };
  const rows: QueueOverview[] = [];
  for (let start = 0; start < queues.length; start += CONCURRENT_QUEUES) {
    options.signal?.throwIfAborted();
    rows.push(...(await Promise.all(queues.slice(start, start + CONCURRENT_QUEUES).map(describe))));
  }
  return rows.toSorted((a, b) => (b.parked ?? 0) - (a.parked ?? 0));
}

/** RabbitMQ does not count the messages that a reader holds, so an exact count has to wait for that reader. */
async function countParked(
  client: AdminClient,
  queue: string,
  options: OverviewOptions,
): Promise<ParkedCount> {
  const { wait = true } = options;
  const inspect = (): Promise<QueueCounts> => client.inspect(queue);
  try {
    const wasRead = isReadInThisProcess(client, queue) || (wait && (await isReadLocked(client, queue)));
    const { messages, consumers } = await inspect();
    const beingRead = wasRead || consumers > 0 || isReadInThisProcess(client, queue);
    if (!beingRead || !wait) return { parked: messages, beingRead };
    return { parked: (await withReadLock(client, queue, options, inspect)).messages, beingRead: false };
  } catch (error) {
    // A parking queue is declared only when its queue is first consumed.
    if (isMissingQueue(error)) return { parked: 0, beingRead: false };
    return { parked: null, beingRead: false, ...asProblem(error) };
  }
}

/** A refusal concerns one queue. Any other error, such as a lost connection, fails the whole overview. */
function asProblem(error: unknown): { readonly problem: string } {
  if (isMissingQueue(error)) return { problem: 'The queue does not exist.' };
  if (hasCode(error, 'REFUSED') || hasCode(error, 'ACCESS_REFUSED')) return { problem: errorMessage(error) };
  throw error;
}
