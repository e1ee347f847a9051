import type { StreamOffset } from '../../config/settings.js';
import { isPlainObject } from '../../message/header-table.js';
import { ChannelError, inVhost } from './channel-error.js';
import type { Consumer } from './consumer.js';
import { Queue } from './queue.js';
import type { StoredMessage } from './stored-message.js';

/** Simulates a stream: a log that each consumer reads from its own offset. An ack only frees a prefetch slot. */
export class Stream extends Queue {
  private readonly log: { message: StoredMessage; at: number }[] = [];
  private readonly cursors = new WeakMap<Consumer, number>();

  get size(): number {
    return this.log.length;
  }

  list(): StoredMessage[] {
    return this.log.map(({ message }) => message);
  }

  enqueue(message: StoredMessage): boolean {
    this.log.push({ message: asStored(message), at: this.host.clock.now() });
    this.dispatch();
    return true;
  }

  settle(): void {
    this.dispatch();
  }

  purge(): never {
    const stream = inVhost('stream', this.declared.name);
    throw new ChannelError('PRECONDITION_FAILED', `${stream} cannot be purged`);
  }

  override addConsumer(consumer: Consumer): void {
    this.cursors.set(consumer, this.indexOf(consumer.request.offset ?? 'next'));
    super.addConsumer(consumer);
  }

  protected dispatch(): void {
    for (const consumer of this.consumers) {
      let index = this.cursors.get(consumer)!;
      for (; index < this.log.length && consumer.isBelowPrefetch; index++) {
        const entry = { message: this.log[index]!.message, index, expiresAt: Infinity, requeues: 0 };
        consumer.deliver(entry, { 'x-stream-offset': index });
      }
      this.cursors.set(consumer, index);
    }
  }

  private indexOf(offset: StreamOffset): number {
    const { length } = this.log;
    if (typeof offset === 'number') return Math.min(offset, length);
    if (typeof offset === 'string') return { first: 0, last: Math.max(length - 1, 0), next: length }[offset];
    // AMQP timestamps have a resolution of one second, so a date offset is rounded down.
    const since = Math.floor(offset.getTime() / 1000) * 1000;
    return this.log.findLastIndex(({ at }) => at < since) + 1;
  }
}

/** Streams store AMQP 1.0 messages, so only `x-` headers can hold arrays or tables, and buffers come back as text. */
function asStored(message: StoredMessage): StoredMessage {
  const isNested = (value: unknown): boolean =>
    Array.isArray(value) || (isPlainObject(value) && value['!'] !== 'timestamp');
  const kept = Object.entries(message.properties.headers)
    .filter(([name, value]) => name.startsWith('x-') || name === 'CC' || !isNested(value))
    .map(([name, value]): [string, unknown] => [name, Buffer.isBuffer(value) ? value.toString() : value]);
  return { ...message, properties: { ...message.properties, headers: Object.fromEntries(kept) } };
}
