import type { Delivery } from '../../transport/transport.js';
import type { AdminClient } from '../admin-client.js';
import type { QueueRoute } from '../queue-route.js';
import { readIdOf } from './exact-copy.js';
import type { QueueReader } from './in-place-reader.js';
import { QueueRotation } from './queue-rotation.js';

/**
 * Reads a quorum queue by republishing each message to its tail instead of requeueing it. A requeue counts toward the
 * queue's delivery limit, which a policy can set as low as 0 and which cannot be queried over AMQP.
 */
export class CopyingReader implements QueueReader {
  private rotation: QueueRotation;
  private hasStarted = false;

  constructor(
    private readonly client: AdminClient,
    private readonly route: QueueRoute,
    private readonly total: number,
  ) {
    this.rotation = new QueueRotation(client, route, total);
  }

  async nextPage(wanted?: number): Promise<readonly Delivery[]> {
    const page = await this.rotation.nextPage(wanted);
    const followsKilledReader = !this.hasStarted && page[0]?.redelivered;
    this.hasStarted = true;
    if (!followsKilledReader) return page;
    await this.restart(await this.findOldestPosition(page));
    while ((await this.rotation.nextPage()).length > 0);
    await this.restart(this.total);
    return this.rotation.nextPage(wanted);
  }

  close(): Promise<void> {
    return this.rotation.close();
  }

  /**
   * Finds the position of the oldest message after a reader was killed halfway. That reader had already moved the
   * oldest messages to the tail, so they start at the first copy that has the most recent read id.
   */
  private async findOldestPosition(first: readonly Delivery[]): Promise<number> {
    const readIds = new Set([undefined, readIdOf(first[0]!)]);
    let position = 0;
    let oldest = 0;
    for (let page = first; page.length > 0; page = await this.rotation.nextPage()) {
      for (const readId of page.map(readIdOf)) {
        if (!readIds.has(readId)) oldest = position;
        readIds.add(readId);
        position++;
      }
    }
    return oldest;
  }

  private async restart(count: number): Promise<void> {
    await this.rotation.close();
    this.rotation = new QueueRotation(this.client, this.route, count);
  }
}
