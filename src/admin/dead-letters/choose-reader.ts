import { RabbitError } from '../../util/errors.js';
import { quote } from '../../message/message.js';
import { durableQueue, NO_DELIVERY_LIMIT } from '../../topology/declaration.js';
import type { Plan } from '../../topology/plan.js';
import { queueArguments } from '../../topology/queue-arguments.js';
import type { AdminClient } from '../admin-client.js';
import { CopyingReader } from '../readers/copying-reader.js';
import { PolicyMatcher } from '../doctor/policy-matcher.js';
import { InPlaceReader, type QueueReader } from '../readers/in-place-reader.js';

export interface ReaderOptions {
  /** Returns messages to a quorum queue instead of copying them, which counts toward its delivery limit. */
  readonly inPlace?: boolean;
  /** AMQP does not show policies. Asked only where they decide how a queue is read. */
  readonly policies?: () => Promise<PolicyMatcher | undefined>;
  /** Told when a quorum queue has to be read in place. */
  readonly warn?: (reason: string) => void;
}

/** The value of a policy's key that is in force on the queue, as far as that is known. */
type SettingLookup = (key: string) => Promise<unknown>;

/**
 * Reads a quorum queue by copying, and in place where that cannot be done. It refuses to read in place under a
 * delivery limit that it knows of: a message shows its count only once it is taken, when the return cannot be avoided.
 */
export async function openReader(
  calls: AdminClient,
  plan: Plan,
  { queue, total }: { readonly queue: string; readonly total: number },
  options: ReaderOptions,
): Promise<QueueReader> {
  if (options.inPlace || !(await calls.mayHaveDeliveryLimit(queue))) return new InPlaceReader(calls, queue);
  const settingOf = createSettingLookup(plan, queue, options);
  const obstacle = (await findOverflowRisk(calls, settingOf)) ?? (await calls.findPublishBlocker(''));
  if (obstacle === undefined) return new CopyingReader(calls, { queue, exchange: '' }, total);

  const cause = `Quorum queue ${quote(queue)} cannot be read by copying its messages: ${obstacle}.`;
  const limit = await settingOf('delivery-limit');
  if (typeof limit === 'number' && limit < Number(NO_DELIVERY_LIMIT['x-delivery-limit'])) {
    throw new RabbitError(
      'REFUSED',
      `${cause} Reading it in place counts toward its delivery limit of ${limit}, past which the broker drops ` +
        'messages. Mend either, or accept that with "warren dlq" and --in-place.',
    );
  }
  options.warn?.(
    `${cause} It is read in place, which counts as a delivery of each message. If a policy or its owner has ` +
      'given it a delivery limit, the broker drops them past that. "warren doctor" finds such a policy.',
  );
  return new InPlaceReader(calls, queue);
}

/** A copy has more headers than its original. */
async function findOverflowRisk(calls: AdminClient, settingOf: SettingLookup): Promise<string | undefined> {
  if (!calls.countsHeaderBytes || (await settingOf('max-length-bytes')) === undefined) return undefined;
  if ((await settingOf('overflow')) === 'reject-publish') return undefined;
  return 'their headers count toward its limit of bytes, at which it drops the oldest';
}

function createSettingLookup(
  { routing: links }: Plan,
  name: string,
  { policies }: ReaderOptions,
): SettingLookup {
  const listed = links.queues.get(name);
  const queue = durableQueue(name, { ...(listed && queueArguments(listed, true)), 'x-queue-type': 'quorum' });
  return async (key) =>
    ((await policies?.()) ?? new PolicyMatcher([], [])).effectiveSetting(queue, key).value;
}
