import { quote } from '../../message/message.js';
import { migrationNames } from '../../topology/migration-names.js';
import { ignore } from '../../util/async.js';
import { RabbitError } from '../../util/errors.js';
import type { AdminClient, BrokerAccess } from '../admin-client.js';
import { fanoutExchange, type QueueRoute, queueRouteTopology } from '../queue-route.js';
import { CopyingReader } from '../readers/copying-reader.js';
import { sizeInQueue } from '../readers/exact-copy.js';
import { InPlaceReader } from '../readers/in-place-reader.js';
import { isOldQueueQuorum, oldSetting, type QueueChange } from './queue-change.js';

/** Run before consuming: a message that cannot be republished is requeued, which counts toward a delivery limit. */
export async function assertCanMoveMessages(
  { client, maintenance }: BrokerAccess,
  queue: string,
): Promise<void> {
  const { trial } = migrationNames(queue);
  await client.declare([fanoutExchange(trial)]);
  try {
    await client.assertCanPublish(trial);
  } finally {
    await maintenance.deleteExchange(trial).catch(ignore);
  }
}

export function migrationError(queue: string, reason: string): RabbitError {
  return new RabbitError('REFUSED', `Cannot migrate queue ${quote(queue)}: ${reason}.`);
}

export function assertNoConsumers(queue: string, consumers: number): void {
  const noun = consumers === 1 ? 'consumer' : 'consumers';
  if (consumers !== 0)
    throw migrationError(queue, `it has ${consumers} ${noun}. Stop the apps that consume it`);
}

/** Only ready messages are moved. Unacked messages and pending dead letters would be deleted with the old queue. */
export async function assertNoPendingMessages(
  { management }: BrokerAccess,
  change: QueueChange,
  allowUnacked = false,
): Promise<void> {
  if (!management) return;
  const { name } = change.queue;
  const { unacked, pendingDeadLetters } = await management.pendingMessages(name);
  // A quorum queue still counts a cancelled consumer that has unacked messages, so the consumer check covers it.
  if (unacked > 0 && !allowUnacked && !isOldQueueQuorum(change)) {
    const problem = `a paused or stopping app has not acked ${unacked} of its messages`;
    throw migrationError(name, `${problem}. Wait for that app to exit`);
  }
  if (pendingDeadLetters === 0) return;
  throw migrationError(
    name,
    `no queue has accepted ${pendingDeadLetters} of its dead letters yet. Bind a queue with free space ` +
      'to its dead-letter exchange, and wait: the broker retries every 3 minutes',
  );
}

export function assertReplaceable(change: QueueChange): void {
  const old = (name: string): unknown => oldSetting(change, name);
  const problem =
    (old('exclusive') === true && 'it is exclusive to another connection. Stop that app') ||
    (old('x-queue-type') === 'stream' &&
      'it is a stream, whose consumers would lose their offsets. Change it with a policy, or give it a new name') ||
    (old('auto_delete') === true &&
      'it is auto-delete, so an interrupted migration would delete it. Drain it and stop its consumers instead');
  if (problem) throw migrationError(change.queue.name, problem);
}

/** Throws if the messages exceed the new queue's length limits, because it would then drop or reject some of them. */
export async function assertWithinLengthLimits(
  deps: BrokerAccess,
  { queue, differences, messages }: QueueChange & { readonly messages: number },
  sources: readonly string[],
): Promise<void> {
  const { 'x-max-length': maxLength, 'x-max-length-bytes': maxBytes, 'x-queue-type': type } = queue.arguments;
  // A new queue with `reject-publish` drops nothing, so a resumed migration can fill it as consumers make room.
  if (differences.length === 0 && queue.arguments['x-overflow'] === 'reject-publish') return;
  // Apps do not consume from the holding queue, so advising the user to drain it would not help.
  const { held, out, back } = migrationNames(queue.name);
  const isHolding = sources.includes(held);
  const advice = isHolding ? 'Raise the limit' : 'Let consumers drain it first, or raise the limit';
  if (typeof maxLength === 'number' && messages > maxLength) {
    throw migrationError(queue.name, `it has ${messages} messages, and maxLength is ${maxLength}. ${advice}`);
  }
  if (typeof maxBytes !== 'number') return;
  let bytes = 0;
  if (isHolding) await assertCanMoveMessages(deps, queue.name);
  for (const source of sources)
    bytes += await measureBytes(deps.client, { queue: source, exchange: source === held ? out : back }, type);
  if (bytes > maxBytes) {
    throw migrationError(queue.name, `it has ${bytes} bytes, and maxLengthBytes is ${maxBytes}. ${advice}`);
  }
}

/** Returns how many bytes the queue's ready messages would count toward `max-length-bytes` in a queue of `newType`. */
async function measureBytes(client: AdminClient, route: QueueRoute, newType: unknown): Promise<number> {
  const { messages } = await client.inspect(route.queue);
  const mustCopy = await client.mayHaveDeliveryLimit(route.queue);
  if (mustCopy) await client.declare(queueRouteTopology(route));
  const reader = mustCopy
    ? new CopyingReader(client, route, messages)
    : new InPlaceReader(client, route.queue);
  let bytes = 0;
  try {
    for (let remaining = messages; remaining > 0;) {
      const page = await reader.nextPage();
      if (page.length === 0) break;
      for (const delivery of page) bytes += sizeInQueue(client, newType, delivery);
      remaining -= page.length;
    }
  } finally {
    await reader.close();
  }
  return bytes;
}
