import { quote } from '../../message/message.js';
import { durableQueue, NO_DELIVERY_LIMIT } from '../../topology/declaration.js';
import type { Plan } from '../../topology/plan.js';
import { queueArguments } from '../../topology/queue-arguments.js';
import { RabbitError } from '../../util/errors.js';
import type { AdminClient } from '../admin-client.js';
import { PolicyMatcher } from '../policy-matcher.js';
import { CopyingReader } from '../readers/copying-reader.js';
import { InPlaceReader, type QueueReader } from '../readers/in-place-reader.js';

export interface ReaderOptions {
  /** Requeues a quorum queue's messages instead of republishing them. This counts toward its delivery limit. */
  readonly inPlace?: boolean;
  /** Loads the vhost's policies, which AMQP cannot list. Only called when they affect how the queue is read. */
  readonly policies?: () => Promise<PolicyMatcher | undefined>;
  /** Called with a warning when a quorum queue cannot be read by copying, so that its messages are requeued. */
  readonly warn?: (reason: string) => void;
}

/** Looks up the effective value of a policy key for the queue, from its arguments and any known policies. */
type SettingLookup = (key: string) => Promise<unknown>;

/**
 * Chooses how to read a parking queue: by copying for a quorum queue, or else in place, by requeueing. Throws if a
 * quorum queue must be read in place but has a known delivery limit, because a message's delivery count is only visible
 * after it is consumed, when the requeue that could drop it can no longer be avoided.
 */
export async function openReader(
  client: AdminClient,
  plan: Plan,
  { queue, total }: { readonly queue: string; readonly total: number },
  options: ReaderOptions,
): Promise<QueueReader> {
  if (options.inPlace || !(await client.mayHaveDeliveryLimit(queue))) return new InPlaceReader(client, queue);
  const listed = plan.routing.queues.get(queue);
  const declaration = durableQueue(queue, {
    ...(listed && queueArguments(listed, true)),
    'x-queue-type': 'quorum',
  });
  const settingOf: SettingLookup = async (key) =>
    ((await options.policies?.()) ?? new PolicyMatcher([], [])).effectiveSetting(declaration, key).value;
  const problem = (await findOverflowRisk(client, settingOf)) ?? (await client.findPublishBlocker());
  if (problem === undefined) return new CopyingReader(client, { queue, exchange: '' }, total);

  const cause = `Quorum queue ${quote(queue)} cannot be read by copying its messages: ${problem}.`;
  const limit = await settingOf('delivery-limit');
  if (typeof limit === 'number' && limit < Number(NO_DELIVERY_LIMIT['x-delivery-limit'])) {
    throw new RabbitError(
      'REFUSED',
      `${cause} Reading it in place counts toward its delivery limit of ${limit}, after which the broker drops ` +
        'messages. Fix the cause, remove the limit, or accept the risk by running "warren dlq" with --in-place.',
    );
  }
  options.warn?.(
    `${cause} It is read in place, which requeues each message and counts as a delivery. If the queue has ` +
      'a delivery limit, the broker drops messages that exceed it. Run "warren doctor" to check for such a policy.',
  );
  return new InPlaceReader(client, queue);
}

/** Copies have extra headers, so they could push a queue over `max-length-bytes` and make it drop messages. */
async function findOverflowRisk(client: AdminClient, settingOf: SettingLookup): Promise<string | undefined> {
  if (!client.countsHeaderBytes || (await settingOf('max-length-bytes')) === undefined) return undefined;
  if ((await settingOf('overflow')) === 'reject-publish') return undefined;
  return 'the copies have extra headers, which could exceed its max-length-bytes and drop messages';
}

export function whyUnreadable({ routing }: Plan, source: string, parking: string): string | undefined {
  const queue = routing.queues.get(source);
  if (queue?.perInstance) return 'A perInstance queue drops failed messages, so it has no parking queue.';
  if (queue && queue.parkIn === undefined)
    return `${quote(source)} has parkIn: false, so it has no parking queue.`;
  if (!queue && routing.isParkingQueue(source))
    return `${quote(source)} is a parking queue. Pass the queue whose failed messages it holds.`;
  const { autoDelete, deliveryLimit } = routing.queues.get(parking) ?? {};
  if (!autoDelete && deliveryLimit === undefined) return undefined;
  return `Reading ${quote(parking)} could delete its messages. Remove its autoDelete or deliveryLimit.`;
}
