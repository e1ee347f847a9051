import { type Channel, connect, type ConfirmChannel, type Message } from 'amqplib';
import type { Payload } from '../load.js';
import { type Library, PREFETCH, type Setup } from './library.js';

const REPLY_TO = 'amq.rabbitmq.reply-to';

export function sendConfirmed(
  channel: ConfirmChannel,
  queue: string,
  payload: unknown,
  contentType?: string,
): Promise<void> {
  const content = Buffer.from(JSON.stringify(payload));
  return new Promise((resolve, reject) =>
    channel.sendToQueue(queue, content, { persistent: true, contentType }, (error) =>
      error ? reject(error) : resolve(),
    ),
  );
}

function payloadOf(message: Message): Payload {
  return JSON.parse(message.content.toString()) as Payload;
}

async function consume(setup: Setup, handle: (message: Message, channel: Channel) => void): Promise<void> {
  const channel = await (await connect(setup.url, { noDelay: true })).createChannel();
  await channel.prefetch(PREFETCH);
  await channel.consume(setup.queue, (message) => {
    handle(message!, channel);
    channel.ack(message!);
  });
}

export const library: Library = {
  async publisher({ url, queue }) {
    const channel = await (await connect(url, { noDelay: true })).createConfirmChannel();
    return (payload) => sendConfirmed(channel, queue, payload);
  },

  consumer: (setup, handle) => consume(setup, (message) => handle(payloadOf(message))),

  async caller(setup) {
    await consume(setup, (request, channel) => {
      const { replyTo, correlationId } = request.properties;
      channel.sendToQueue(replyTo, Buffer.from(JSON.stringify(payloadOf(request))), { correlationId });
    });

    const channel = await (await connect(setup.url, { noDelay: true })).createChannel();
    const calls = new Map<string, (reply: Payload) => void>();
    const receive = (reply: Message | null): void => {
      const id: string = reply!.properties.correlationId;
      calls.get(id)!(payloadOf(reply!));
      calls.delete(id);
    };
    await channel.consume(REPLY_TO, receive, { noAck: true });
    return (payload) =>
      new Promise((resolve) => {
        const correlationId = String(payload.id);
        calls.set(correlationId, resolve);
        channel.sendToQueue(setup.queue, Buffer.from(JSON.stringify(payload)), {
          correlationId,
          replyTo: REPLY_TO,
        });
      });
  },
};
