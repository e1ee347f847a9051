import { copyForQueue } from '../../message/message-copy.js';
import type { Plan } from '../../topology/plan.js';
import { republishToQueue } from '../../topology/republish-to-queue.js';
import type { Delivery } from '../../transport/transport.js';
import { RabbitError } from '../../util/errors.js';
import type { AdminClient } from '../admin-client.js';
import { type DeadLetter, deadLetterRoutingKey } from './dead-letter.js';
import { ReplayLimiter } from './replay-limiter.js';
import type { SelectedMessage } from './scan.js';

/** Sends parked messages back to their queue, and acks each only after the broker has confirmed its copy. */
export class Replayer {
  replayed = 0;
  private readonly limiter: ReplayLimiter;

  constructor(
    private readonly client: AdminClient,
    private readonly plan: Plan,
    private readonly sourceQueue: string,
    private readonly signal: AbortSignal | undefined,
  ) {
    this.limiter = new ReplayLimiter(client, plan.routing, sourceQueue);
  }

  /** `onBatch` is called after each part of the page. A page takes long if the queue has little room. */
  async replay(page: readonly SelectedMessage[], onBatch?: () => void): Promise<void> {
    const sized = page.map((message) => ({ ...message, content: message.letter.content }));
    for (const batch of this.client.splitIntoBatches(sized)) {
      while (batch.length > 0) {
        this.signal?.throwIfAborted();
        const letters = batch.map(({ letter }) => letter);
        const fitting = batch.splice(0, await this.limiter.reserve(letters, this.signal));
        // The broker has requeued messages whose channel closed. Sending them now would only duplicate them.
        if (!fitting.every(({ delivery }) => delivery.held))
          throw new RabbitError('CONNECTION_FAILED', 'The channel that read the parked messages was closed.');
        const results = await Promise.allSettled(fitting.map((message) => this.resend(message)));
        const failure = results.find((result) => result.status === 'rejected');
        if (failure) throw failure.reason;
        onBatch?.();
      }
    }
  }

  private async resend({ letter, delivery }: SelectedMessage): Promise<void> {
    await this.publishToSourceQueue(letter, delivery);
    delivery.ack();
    this.replayed++;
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
}
