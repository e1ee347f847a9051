import { connect, type ConfirmChannel, type GetMessage, type Options } from 'amqplib';
import { onTestFinished } from 'vitest';
import { brokerUrl } from './broker-url.js';
import { eventually } from './eventually.js';

export type ObservedMessage = GetMessage & {
  readonly headers: Record<string, any>;
  readonly text: string;
  readonly json: any;
};

/**
 * Connects a plain amqplib client, to inspect and change the broker from outside the module. Its methods take names
 * on the broker, such as `unique('orders')`, not configuration keys.
 */
export async function observe(url = brokerUrl) {
  const connection = await connect(url, { noDelay: true });
  let isOpen = true;
  connection.on('error', () => {}).on('close', () => (isOpen = false));
  onTestFinished(() => (isOpen ? connection.close() : undefined));

  let opening: Promise<ConfirmChannel> | undefined;
  /** Returns the observer's amqplib channel, for other operations. If the broker closed it, a new one is opened. */
  const channel = () =>
    (opening ??= connection.createConfirmChannel().then((opened) => {
      opened.on('error', () => {}).on('close', () => (opening = undefined));
      return opened;
    }));

  /** Publishes and waits for the confirm. A Buffer is sent unchanged, and any other body as JSON. */
  async function publish(exchange: string, routingKey: string, body: unknown, options: Options.Publish = {}) {
    const content = Buffer.isBuffer(body) ? body : Buffer.from(JSON.stringify(body));
    const open = await channel();
    await new Promise<void>((resolve, reject) => {
      open.publish(exchange, routingKey, content, options, (error) => (error ? reject(error) : resolve()));
    });
  }

  /** Removes and returns the next message, if one is ready now. */
  async function get(queue: string): Promise<ObservedMessage | undefined> {
    const message = await (await channel()).get(queue, { noAck: true });
    if (!message) return undefined;
    return {
      ...message,
      headers: message.properties.headers ?? {},
      text: message.content.toString(),
      get json() {
        return JSON.parse(message.content.toString());
      },
    };
  }

  /** Waits for the next message, and removes it. */
  const take = (queue: string, timeout?: number) =>
    eventually(async () => {
      const message = await get(queue);
      if (!message) throw new Error(`No message arrived in ${queue}`);
      return message;
    }, timeout);

  /** Waits for the next `count` messages, and removes them. */
  async function takeMany(queue: string, count: number) {
    const messages: ObservedMessage[] = [];
    while (messages.length < count) messages.push(await take(queue));
    return messages;
  }

  const checkQueue = async (queue: string) => (await channel()).checkQueue(queue);

  /** Runs a passive declare on a separate channel, because the broker closes the channel if the object is missing. */
  async function exists(check: (probe: ConfirmChannel) => Promise<unknown>) {
    const probe = await connection.createConfirmChannel();
    probe.on('error', () => {});
    try {
      await check(probe);
      return true;
    } catch (error) {
      const { code } = error as { code?: number };
      // 405 (RESOURCE_LOCKED) means that the queue exists, and is exclusive to another connection.
      if (code === 404 || code === 405) return code === 405;
      throw error;
    }
  }

  return {
    channel,
    publish,
    send: (queue: string, body: unknown, options?: Options.Publish) => publish('', queue, body, options),
    get,
    take,
    takeMany,
    /** Counts the ready messages of a queue. Unacknowledged messages are not counted. */
    count: async (queue: string) => (await checkQueue(queue)).messageCount,
    consumers: async (queue: string) => (await checkQueue(queue)).consumerCount,
    queueExists: (queue: string) => exists((probe) => probe.checkQueue(queue)),
    exchangeExists: (exchange: string) => exists((probe) => probe.checkExchange(exchange)),
    deleteQueue: async (queue: string) => (await channel()).deleteQueue(queue),
    deleteExchange: async (exchange: string) => (await channel()).deleteExchange(exchange),
  };
}
