import { quote } from '../../message/message.js';
import { copyForQueue } from '../../message/message-copy.js';
import { migrationNames } from '../../topology/migration-names.js';
import type { Plan } from '../../topology/plan.js';
import { republishToQueue } from '../../topology/republish-to-queue.js';
import type { Delivery } from '../../transport/transport.js';
import { ignore } from '../../util/async.js';
import { errorMessage, RabbitError } from '../../util/errors.js';
import type { AdminClient, ProgressCallback } from '../admin-client.js';
import { resolveQueueName } from '../queue-name.js';
import { readIdOf } from '../readers/exact-copy.js';
import { InPlaceReader } from '../readers/in-place-reader.js';
import { openReader, type ReaderOptions } from './choose-reader.js';
import { type DeadLetter, deadLetterRoutingKey, parseDeadLetter } from './dead-letter.js';
import { ReplayLimiter } from './replay-limiter.js';
import { createDeadLetterFilter, type DeadLetterSelection } from './selection.js';

/**
 * The failed messages of one queue: those that the app parked, and those that RabbitMQ dead-lettered to the same
 * parking queue. Each call covers the messages present when it starts, and keeps the unselected ones in order. A quorum
 * queue is read by republishing its messages, so that no delivery limit drops them. If publishing is not permitted or
 * is blocked by a resource alarm, the messages are requeued instead and a `broker.warning` is emitted.
 */
export interface DeadLetters {
  /** Lists the selected messages, oldest first. Their bodies are held in memory, so set `limit` for a long queue. */
  list(selection?: DeadLetterSelection): Promise<DeadLetter[]>;
  /**
   * Sends the selected messages back to the queue in which they failed, and to no other, with their attempts reset.
   * Each is removed from the parking queue only after its copy is confirmed. Resolves to the number replayed.
   */
  replay(selection?: DeadLetterSelection): Promise<number>;
  /** Permanently deletes the selected messages. Resolves to the number deleted. */
  discard(selection?: DeadLetterSelection): Promise<number>;
}

export interface ParkingQueueOptions extends ReaderOptions {
  /** Aborts the running operation, which rejects after the parking queue's order has been restored. */
  readonly signal?: AbortSignal;
  readonly onProgress?: ProgressCallback;
}

interface SelectedMessage {
  readonly letter: DeadLetter;
  readonly delivery: Delivery;
  readonly content: Buffer;
}

export class ParkingQueue implements DeadLetters {
  readonly name: string;
  /** The broker-side name of the queue whose failed messages are parked in this one. */
  readonly sourceQueue: string;
  private readonly isShared: boolean;

  constructor(
    private readonly client: AdminClient,
    private readonly plan: Plan,
    queue: string,
    private readonly options: ParkingQueueOptions = {},
  ) {
    const source = resolveQueueName(plan, queue);
    this.sourceQueue = source;
    this.name = plan.routing.queues.get(source)?.parkIn ?? `${source}.dlq`;
    const others = [...plan.routing.queues.values()].filter(({ name }) => name !== source);
    this.isShared = others.some(({ parkIn }) => parkIn === this.name);
    const problem = whyUnreadable(plan, source, this.name);
    if (problem) throw new RabbitError('INVALID_CONFIG', problem);
  }

  async list(selection: DeadLetterSelection = {}): Promise<DeadLetter[]> {
    const deadLetters: DeadLetter[] = [];
    await this.forEach(selection, (letter) => deadLetters.push(letter));
    return deadLetters;
  }

  /** Like `list`, but visits the messages one by one without keeping them in memory. Resolves to the number visited. */
  forEach(selection: DeadLetterSelection, visit: (letter: DeadLetter) => void): Promise<number> {
    return this.scan(selection, (page) => page.forEach(({ letter }) => visit(letter)));
  }

  /** With `onlyRead`, deletes only messages that an earlier call has read, and so spares newly parked ones. */
  discard(selection: DeadLetterSelection = {}, { onlyRead = false } = {}): Promise<number> {
    return this.scan(selection, (page) => page.forEach(({ delivery }) => delivery.ack()), onlyRead);
  }

  async replay(selection: DeadLetterSelection = {}): Promise<number> {
    const limiter = new ReplayLimiter(this.client, this.plan.routing, this.sourceQueue);
    let replayed = 0;
    const resend = async ({ letter, delivery }: SelectedMessage): Promise<void> => {
      await this.publishToSourceQueue(letter, delivery);
      delivery.ack();
      replayed++;
    };
    try {
      return await this.scan(selection, async (page) => {
        for (const batch of this.client.splitIntoBatches(page)) {
          while (batch.length > 0) {
            const fitting = batch.splice(0, await limiter.reserve(batch.map(({ letter }) => letter)));
            const results = await Promise.allSettled(fitting.map(resend));
            const failure = results.find((result) => result.status === 'rejected');
            if (failure) throw failure.reason;
          }
        }
      });
    } catch (cause) {
      if (!(cause instanceof RabbitError) || replayed === 0) throw cause;
      const outcome = `Replayed ${replayed} before this error; the others are still parked.`;
      throw new RabbitError(cause.code, `${errorMessage(cause)} ${outcome}`, { cause });
    }
  }

  /** Sends a parked message back to its queue with its attempt count reset. Resolves when the broker confirms it. */
  private async publishToSourceQueue(letter: DeadLetter, { encodedProperties }: Delivery): Promise<void> {
    const queue = this.sourceQueue;
    const deadLetterKey = deadLetterRoutingKey(letter, queue);
    const original = { ...letter, encodedProperties, queue, deadLetterKey };
    const { message, bytes } = copyForQueue(queue, original, original, {}, this.client.frameBytes);
    await republishToQueue(this.plan, message, deadLetterKey, (route, onWrite) =>
      this.client.publish({ ...route, bytes }, { onWrite }),
    );
  }

  /** Passes the selected messages to `onPage`, one page at a time. Resolves to the number selected. */
  private async scan(
    selection: DeadLetterSelection,
    onPage: (page: readonly SelectedMessage[]) => void | Promise<void>,
    onlyRead = false,
  ): Promise<number> {
    const isSelected = createDeadLetterFilter(selection);
    const { limit = Infinity } = selection;
    // Only read the messages that are there now. Otherwise a replay whose messages fail again would never end.
    const { messages: total } = await this.client.inspect(this.name);
    if (total === 0 || limit === 0) return 0;
    const reader = await openReader(this.client, this.plan, { queue: this.name, total }, this.options);
    let seen = 0;
    let selected = 0;
    try {
      for (let hasMore = true; hasMore;) {
        this.options.signal?.throwIfAborted();
        const page = (await reader.nextPage(limit - selected)).slice(0, total - seen);
        const found = (selected < limit ? page : [])
          .filter((delivery) => !onlyRead || delivery.redelivered || readIdOf(delivery) !== undefined)
          .map((delivery) => ({ delivery, letter: parseDeadLetter(delivery), content: delivery.content }))
          .filter(({ letter }) => this.isFromSourceQueue(letter) && isSelected(letter))
          .slice(0, limit - selected);
        await onPage(found);
        seen += page.length;
        selected += found.length;
        this.options.onProgress?.(seen, total);
        const last = page.at(-1);
        hasMore =
          last !== undefined &&
          seen < total &&
          (selected < limit || (reader instanceof InPlaceReader && wasRequeuedToQuorumQueue(last)));
      }
    } catch (error) {
      await reader.close().catch(ignore);
      throw error;
    }
    await reader.close();
    return selected;
  }

  /** A message with no source queue in its headers is included only if no other queue shares this parking queue. */
  private isFromSourceQueue({ queue }: DeadLetter): boolean {
    if (queue === undefined) return !this.isShared;
    return queue === this.sourceQueue || queue === migrationNames(this.sourceQueue).held;
  }
}

function whyUnreadable({ routing }: Plan, source: string, parking: string): string | undefined {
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

/**
 * A quorum queue places requeued messages behind those that were requeued earlier. To keep their order, a reader must
 * continue until it has taken all previously requeued messages.
 */
function wasRequeuedToQuorumQueue({ redelivered, properties: { headers } }: Delivery): boolean {
  return redelivered && ('x-delivery-count' in headers || 'x-acquired-count' in headers);
}
