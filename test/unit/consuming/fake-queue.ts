import { EventEmitter } from 'node:events';
import { ignore } from '../../../src/util/async.js';

export interface Stored {
  content: Buffer;
  properties: Record<string, any>;
  redelivered?: boolean;
}

export type Settlement = 'ack' | 'requeue' | 'reject';

/** One classic queue behind amqplib's channel methods, which records every settlement that reaches it. */
export class FakeQueue {
  ready: Stored[] = [];
  /** Settlements of a tag that was not outstanding. RabbitMQ closes the channel for each. */
  readonly unknownTags: number[] = [];
  onSettled: (message: Stored, how: Settlement) => void = () => {};
  channel: FakeChannel | undefined;

  get unacked() {
    return this.channel?.unacked.size ?? 0;
  }

  add(message: Stored) {
    this.ready.push(message);
    this.channel?.deliver();
  }

  giveBack(messages: Stored[]) {
    this.ready.unshift(...messages.map((message) => ({ ...message, redelivered: true })));
  }

  async openChannel() {
    return (this.channel = new FakeChannel(this));
  }
}

class FakeChannel extends EventEmitter {
  readonly unacked = new Map<number, Stored>();
  private limit = Infinity;
  private noAck = false;
  private lastTag = 0;
  private closed = false;
  private receive: ((message: object) => void) | undefined;

  constructor(private readonly queue: FakeQueue) {
    super();
  }

  async prefetch(limit: number) {
    this.limit = limit;
  }

  async consume(_queue: string, receive: (message: object) => void, { noAck }: { noAck: boolean }) {
    this.noAck = noAck;
    this.receive = receive;
    this.deliver();
    return { consumerTag: 'consumer' };
  }

  async cancel() {
    this.receive = undefined;
  }

  async close() {
    if (this.closed) return;
    this.closed = true;
    this.receive = undefined;
    this.queue.giveBack([...this.unacked.values()]);
    this.unacked.clear();
    this.emit('close');
  }

  ack({ fields: { deliveryTag } }: any, multiple = false) {
    const earlier = multiple ? [...this.unacked.keys()].filter((tag) => tag < deliveryTag) : [];
    for (const tag of [...earlier, deliveryTag]) this.settle(tag, 'ack');
  }

  reject({ fields }: any, requeue: boolean) {
    this.settle(fields.deliveryTag, requeue ? 'requeue' : 'reject');
  }

  /** Each delivery has a buffer of its own, by which a test can tell it from others of the same message. */
  deliver() {
    queueMicrotask(() => {
      while (this.receive && this.unacked.size < this.limit && this.queue.ready.length > 0) {
        const { content, properties, redelivered = false } = this.queue.ready.shift()!;
        const message = { content: Buffer.from(content), properties };
        this.lastTag += 1;
        if (!this.noAck) this.unacked.set(this.lastTag, message);
        const fields = { deliveryTag: this.lastTag, redelivered, exchange: '', routingKey: 'jobs' };
        const encoded = { decoded: properties, bytesOfHeader: ignore, bytesOfProperty: ignore };
        this.receive({ content: message.content, properties: encoded, fields });
      }
    });
  }

  private settle(tag: number, how: Settlement) {
    if (this.closed) throw new Error('Channel closed');
    const message = this.unacked.get(tag);
    if (!message) return void this.queue.unknownTags.push(tag);
    this.unacked.delete(tag);
    this.queue.onSettled(message, how);
    if (how === 'requeue') this.queue.giveBack([message]);
    this.deliver();
  }
}
