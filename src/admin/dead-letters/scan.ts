import type { Plan } from '../../topology/plan.js';
import type { Delivery } from '../../transport/transport.js';
import { ignore } from '../../util/async.js';
import { RabbitError } from '../../util/errors.js';
import type { AdminClient } from '../admin-client.js';
import { InPlaceReader, type QueueReader } from '../readers/in-place-reader.js';
import { withReadLock } from '../readers/read-lock.js';
import { openReader, type ReaderOptions } from './choose-reader.js';
import { type DeadLetter, parseDeadLetter } from './dead-letter.js';
import type { Coverage, TriageOptions, TriageProgress } from './triage.js';

export interface SelectedMessage {
  readonly letter: DeadLetter;
  readonly delivery: Delivery;
}

export interface ScanRequest extends TriageOptions {
  readonly isSelected: (message: SelectedMessage) => boolean;
  /** Gets the selected messages of each page, which may be none. Those that it does not ack stay in the queue. */
  readonly onPage: (page: readonly SelectedMessage[], reportProgress: () => void) => void | Promise<void>;
  /** The most messages to select. */
  readonly limit?: number;
  readonly maxRead?: number;
  /** Treats a parking queue that does not exist as empty. */
  readonly mayBeMissing?: boolean;
}

/** One pass over a parking queue, under its read lock. */
export class Scan {
  selected = 0;
  /** True if the queue ran out early and there was no lock, so that another reader may have held the rest. */
  mayHaveMissed = false;
  private read = 0;
  private total: number | undefined;

  constructor(
    private readonly client: AdminClient,
    private readonly plan: Plan,
    private readonly queue: string,
    private readonly readerOptions: ReaderOptions,
  ) {}

  get coverage(): Coverage {
    return { read: this.read, total: this.total ?? 0, complete: this.read === this.total };
  }

  /** Rejects with the signal's reason if it is stopped, after the queue's order has been restored. */
  async run(request: ScanRequest): Promise<void> {
    const { client, queue } = this;
    const lockOptions = { signal: request.signal, onWait: (): void => this.report(request, 'waiting') };
    try {
      await withReadLock(client, queue, lockOptions, async (isLocked) => {
        // Only read the messages that are there now. Otherwise a replay whose messages fail again would never end.
        const total = (this.total = (await client.inspect(queue)).messages);
        if (total === 0 || request.limit === 0 || request.maxRead === 0) return;
        const reader = await openReader(client, this.plan, { queue, total }, this.readerOptions);
        try {
          this.mayHaveMissed = !(await this.readPages(reader, total, request)) && !isLocked;
        } catch (error) {
          // A failed read reports no `restoring`, which would tell the caller that its result is final.
          await (isStop(error, request) ? this.close(reader, request) : reader.close()).catch(ignore);
          throw error;
        }
        await this.close(reader, request);
      });
    } catch (error) {
      if (!request.mayBeMissing || this.total !== undefined || !isMissingQueue(error)) throw error;
      this.total = 0;
    }
  }

  /** Returns false if the queue ran out before the expected number of messages. */
  private async readPages(reader: QueueReader, total: number, request: ScanRequest): Promise<boolean> {
    const { limit = Infinity, maxRead = Infinity } = request;
    const end = Math.min(total, maxRead);
    const wantsMore = (): boolean => this.selected < limit && this.read < end;
    for (let received = 0; ;) {
      request.signal?.throwIfAborted();
      const page = await reader.nextPage(limit - this.selected);
      const found: SelectedMessage[] = [];
      for (const delivery of page) {
        if (!wantsMore()) break;
        const message = { delivery, letter: parseDeadLetter(delivery) };
        this.read++;
        if (!request.isSelected(message)) continue;
        found.push(message);
        this.selected++;
      }
      await request.onPage(found, () => this.report(request, 'reading'));
      this.report(request, 'reading');
      received += page.length;
      const last = page.at(-1);
      if (last === undefined || received >= total) return !wantsMore();
      if (!wantsMore() && !(reader instanceof InPlaceReader && wasRequeuedToQuorumQueue(last))) return true;
    }
  }

  private async close(reader: QueueReader, request: ScanRequest): Promise<void> {
    try {
      this.report(request, 'restoring');
    } finally {
      await reader.close();
    }
  }

  private report({ onProgress }: ScanRequest, phase: TriageProgress['phase']): void {
    onProgress?.({ phase, read: this.read, total: this.total ?? 0, selected: this.selected });
  }
}

export function isMissingQueue(error: unknown): boolean {
  return error instanceof RabbitError && error.message.includes('NOT_FOUND - no queue');
}

/**
 * A quorum queue places requeued messages behind those that were requeued earlier. To keep their order, a reader must
 * continue until it has taken all previously requeued messages.
 */
function wasRequeuedToQuorumQueue({ redelivered, properties: { headers } }: Delivery): boolean {
  return redelivered && ('x-delivery-count' in headers || 'x-acquired-count' in headers);
}

export function isStop(error: unknown, { signal }: TriageOptions): boolean {
  return !!signal?.aborted && error === signal.reason;
}
