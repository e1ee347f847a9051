// A message as another language's client may write it, with values that JavaScript cannot hold or amqplib cannot encode.
import { once } from 'node:events';
import { connect, type ConfirmChannel, type GetMessage } from 'amqplib';
import { sendMessage, toMessage, useOwnFrames } from '../../src/amqp/amqplib-frames.js';
import { ByteReader } from '../../src/frames/byte-reader.js';
import { ReceivedProperties } from '../../src/frames/read-properties.js';
import type { MessageProperties } from '../../src/message/message.js';
import { brokerUrl, eventually } from './index.js';

/** In hex: each header's type tag and value, and each property's length and bytes. */
export const FOREIGN = {
  headers: {
    id: '6c' + '0020000000000001', // the int64 2^53 + 1
    long: '6c' + '000000000000000c', // the int64 12
    int: '49' + '0000000c',
    double: '64' + '4008000000000000', // 3.0
    float: '66' + '3dcccccd', // 0.1
    text: '53' + '00000004' + '00fffe80', // a string that is not UTF-8
    table: '46' + '0000000b' + '016e' + '6c' + '0000000000000001',
    array: '41' + '00000009' + '6c' + '8000000000000001',
  },
  correlationId: '04' + '00fffe80',
  timestamp: '0020000000000001',
};

async function onChannel<T>(url: string, work: (channel: ConfirmChannel) => Promise<T>) {
  const model = await connect(url, { noDelay: true });
  useOwnFrames(model);
  const channel = await model.createConfirmChannel();
  try {
    return await work(channel);
  } finally {
    await channel.close();
    await model.close();
  }
}

/** Sends the JSON body `1`, without amqplib's limit of 64 KiB on properties. */
export function sendEncoded(
  queue: string,
  properties: MessageProperties,
  encodedProperties?: ReceivedProperties,
  url = brokerUrl,
) {
  return onChannel(url, async (channel) => {
    const content = Buffer.from('1');
    sendMessage(channel, {
      exchange: '',
      routingKey: queue,
      mandatory: true,
      content,
      properties,
      encodedProperties,
    });
    await once(channel, 'ack');
  });
}

export function sendForeign(queue: string, url = brokerUrl, more: Partial<MessageProperties> = {}) {
  const hex = (number: number, bytes: number) => number.toString(16).padStart(2 * bytes, '0');
  const table = Object.entries(FOREIGN.headers)
    .map(([name, value]) => hex(name.length, 1) + Buffer.from(name).toString('hex') + value)
    .join('');
  const bytes = '2440' + hex(table.length / 2, 4) + table + FOREIGN.correlationId + FOREIGN.timestamp;
  const encoded = new ReceivedProperties(new ByteReader(Buffer.from(bytes, 'hex')));
  return sendEncoded(queue, { ...encoded.decoded, ...more }, encoded, url);
}

/** The bytes of the queue's first message, in the shape of `FOREIGN`. The message stays in the queue. */
export function peekForeign(queue: string, url = brokerUrl) {
  return onChannel(url, async (channel) => {
    const delivery = await eventually(
      async () => (await channel.get(queue)) || Promise.reject(new Error('empty')),
    );
    const { properties, encodedProperties: encoded } = toMessage(delivery as GetMessage);
    const header = (name: string) =>
      encoded!.bytesOfHeader(name, properties.headers[name])?.toString('hex', 1 + name.length);
    const property = (name: 'correlationId' | 'timestamp') =>
      encoded!.bytesOfProperty(name, properties[name])?.toString('hex');
    return {
      headers: Object.fromEntries(Object.keys(FOREIGN.headers).map((name) => [name, header(name)])),
      correlationId: property('correlationId'),
      timestamp: property('timestamp'),
    };
  });
}
