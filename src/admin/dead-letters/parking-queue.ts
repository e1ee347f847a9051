import { errorMessage, RabbitError } from '../../util/errors.js';
import { quote } from '../../message/message.js';
import { ignore } from '../../util/async.js';
import { migrationNames } from '../../topology/migration-names.js';
import type { Plan } from '../../topology/plan.js';
import type { Delivery } from '../../transport/transport.js';
import type { AdminClient } from '../admin-client.js';
import { type DeadLetter, parseDeadLetter } from './dead-letter.js';
import { type DeadLetterSelection, createDeadLetterFilter } from './selection.js';
import { openReader, type ReaderOptions } from './choose-reader.js';
import { resolveQueueName } from '../queue-name.js';
import { InPlaceReader } from '../readers/in-place-reader.js';
import { replayMessage } from './replay-message.js';
import { ReplayLimiter } from './replay-limiter.js';
import { readIdOf } from '../readers/message-copy.js';

/**
 * What one queue has parked, and what the broker dead-lettered from it to the same place. Each call covers the
 * messages that were there when it began, and leaves those that it does not select in their order. In a quorum
 * queue those are replaced by copies, so that no delivery limit drops them. Without the right to publish, or
 * during a resource alarm, they are returned to it instead, with a `broker.warning`.
 */
export interface DeadLetters {
  /** Oldest first. The result holds every body, so give a `limit` where there may be many. */
  list(selection?: DeadLetterSelection): Promise<DeadLetter[]>;
  /**
   * Sends them to the queue that failed, and no other, with their attempts reset. Each is removed only once its
   * copy is confirmed. Resolves to their number.
   */
  replay(selection?: DeadLetterSelection): Promise<number>;
  /** Deletes them for good. Resolves to their number. */
  discard(selection?: DeadLetterSelection): Promise<number>;
}

export type ProgressCallback = (done: number, total: number) => void;

export interface ParkingQueueOptions extends ReaderOptions {
  /** Ends a call, once the queue is in order again. */
  readonly signal?: AbortSignal;
}

interface SelectedMessage {
  readonly letter: DeadLetter;
  readonly delivery: Delivery;
  readonly content: Buffer;
}

export class ParkingQueue implements DeadLetters {
  readonly name: string;
  /** The name on the broker of the queue that parks here. */
  readonly sourceQueue: string;
  private readonly isShared: boolean;

  constructor(
    private readonly calls: AdminClient,
    private readonly plan: Plan,
    queue: string,
    private readonly onProgress?: ProgressCallback,
    private readonly options: ParkingQueueOptions = {},
  ) {
    const { routing: links } = plan;
    const source = resolveQueueName(plan, queue);
    this.sourceQueue = source;
    const settings = links.queues.get(source);
    this.name = settings?.parkIn ?? `${source}.dlq`;
    this.isShared = [...links.queues.values()].some(
      ({ name, parkIn }) => parkIn === this.name && name !== source,
    );
    const own = links.queues.get(this.name);
    const obstacle =
      (settings?.perInstance && 'A perInstance queue drops what fails, and parks nothing.') ||
      (settings &&
        settings.parkIn === undefined &&
        `${quote(source)} has parkIn: false, so it has no parking queue.`) ||
      (!settings &&
        links.isParkingQueue(source) &&
        `${quote(source)} is a parking queue. Name the queue that parks in it.`) ||
      ((own?.autoDelete || own?.deliveryLimit !== undefined) &&
        `Reading ${quote(this.name)} could delete its messages. Remove its autoDelete or deliveryLimit.`);
    if (obstacle) throw new RabbitError('INVALID_CONFIG', obstacle);
  }

  async list(selection: DeadLetterSelection = {}): Promise<DeadLetter[]> {
    const letters: DeadLetter[] = [];
    await this.forEach(selection, (letter) => letters.push(letter));
    return letters;
  }

  /** As `list`, in flat memory. Resolves to their number. */
  forEach(selection: DeadLetterSelection, visit: (letter: DeadLetter) => void): Promise<number> {
    return this.scan(selection, (page) => page.forEach(({ letter }) => visit(letter)));
  }

  discard(selection: DeadLetterSelection = {}): Promise<number> {
    return this.scan(selection, (page) => page.forEach(({ delivery }) => delivery.ack()));
  }

  /** As `discard`, after `each`. It spares what nobody has read yet, wherever in the queue that has come to be. */
  discardRead(selection: DeadLetterSelection): Promise<number> {
    return this.scan(
      selection,
      (page) => page.forEach(({ delivery }) => delivery.ack()),
      (delivery) => delivery.redelivered || readIdOf(delivery) !== undefined,
    );
  }

  async replay(selection: DeadLetterSelection = {}): Promise<number> {
    const room = new ReplayLimiter(this.calls, this.plan.routing, this.sourceQueue);
    let replayed = 0;
    const resend = async ({ letter, delivery }: SelectedMessage): Promise<void> => {
      await replayMessage(this.calls, this.plan, this.sourceQueue, letter);
      delivery.ack();
      replayed++;
    };
    try {
      return await this.scan(selection, async (page) => {
        for (const batch of this.calls.splitIntoBatches(page)) {
          while (batch.length > 0) {
            const fitting = batch.splice(0, await room.reserve(batch.map(({ letter }) => letter)));
            const results = await Promise.allSettled(fitting.map(resend));
            const failure = results.find((result) => result.status === 'rejected');
            if (failure) throw failure.reason;
          }
        }
      });
    } catch (cause) {
      if (!(cause instanceof RabbitError) || replayed === 0) throw cause;
      const outcome = `Replayed ${replayed} until then; the others are still parked.`;
      throw new RabbitError(cause.code, `${errorMessage(cause)} ${outcome}`, { cause });
    }
  }

  /** Hands the selected messages to `act`, a page at a time, and resolves to their number. */
  private async scan(
    selection: DeadLetterSelection,
    act: (page: readonly SelectedMessage[]) => void | Promise<void>,
    isEligible: (delivery: Delivery) => boolean = (): boolean => true,
  ): Promise<number> {
    const selects = createDeadLetterFilter(selection);
    const { limit = Infinity } = selection;
    // Whatever is parked from now on comes after these, so a replay whose messages fail again still ends.
    const { messages: total } = await this.calls.inspect(this.name);
    if (total === 0 || limit === 0) return 0;
    const reader = await openReader(this.calls, this.plan, { queue: this.name, total }, this.options);
    let seen = 0;
    let selected = 0;
    try {
      for (let goOn = true; goOn;) {
        this.options.signal?.throwIfAborted();
        const page = (await reader.nextPage(limit - selected)).slice(0, total - seen);
        const found = (selected < limit ? page : [])
          .filter(isEligible)
          .map((delivery) => ({ delivery, letter: parseDeadLetter(delivery), content: delivery.content }))
          .filter(({ letter }) => this.isFromSourceQueue(letter) && selects(letter))
          .slice(0, limit - selected);
        await act(found);
        seen += page.length;
        selected += found.length;
        this.onProgress?.(seen, total);
        const last = page.at(-1);
        goOn =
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

  /** A message that names no queue is ours only where no other queue parks. */
  private isFromSourceQueue({ queue }: DeadLetter): boolean {
    if (queue === undefined) return !this.isShared;
    return queue === this.sourceQueue || queue === migrationNames(this.sourceQueue).held;
  }
}

/**
 * A quorum queue puts what it gets back behind what it got back earlier. Only a reader that goes on to the end
 * of those leaves them in their order.
 */
function wasRequeuedToQuorumQueue({ redelivered, properties: { headers } }: Delivery): boolean {
  return redelivered && ('x-delivery-count' in headers || 'x-acquired-count' in headers);
}
