import type { Message } from '../../message/message.js';

/** A reader asks for about this many bytes of message bodies at a time. */
const TARGET_BYTES = 8 * 1024 * 1024;

const FIRST_COUNT = 2;
const GROWTH = 8;

/**
 * Chooses how many messages a reader asks for at once. RabbitMQ limits a consumer by count and not by bytes, so the
 * count starts small, and then follows the size of the messages that have arrived.
 */
export class PrefetchSize {
  count: number = FIRST_COUNT;
  private bytesEach = 0;

  constructor(private readonly max: number) {}

  record(page: readonly Pick<Message, 'content'>[]): void {
    if (page.length === 0) return;
    const mean = page.reduce((sum, { content }) => sum + content.length, 0) / page.length;
    this.bytesEach = Math.max(mean, this.bytesEach / 2);
    const fitting = Math.max(Math.floor(TARGET_BYTES / this.bytesEach), 1);
    this.count = Math.min(this.count * GROWTH, fitting, this.max);
  }
}
