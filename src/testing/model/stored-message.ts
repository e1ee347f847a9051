import { ByteReader } from '../../frames/byte-reader.js';
import { ByteWriter } from '../../frames/byte-writer.js';
import { readTableEntries } from '../../frames/read-field-table.js';
import { ReceivedProperties } from '../../frames/read-properties.js';
import { writeTable } from '../../frames/write-field-table.js';
import { writeProperties } from '../../frames/write-properties.js';
import type { Message, MessageHeaders, OutgoingMessage } from '../../message/message.js';

const TABLE_SIZE_BYTES = 4;

export type DeathReason = 'rejected' | 'expired' | 'maxlen' | 'delivery_limit';

/** An entry of the `x-death` header. */
interface Death extends MessageHeaders {
  readonly queue: string;
  readonly reason: DeathReason;
  readonly count: number;
}

/** A message inside the in-memory broker. It is immutable, so several queues can hold the same object. */
export interface StoredMessage extends Readonly<Message> {
  readonly exchange: string;
  readonly routingKey: string;
  /** The routing key, followed by the additional routing keys in the `CC` and `BCC` headers. */
  readonly routingKeys: readonly string[];
  /** The message's dead-letter history for the `x-death` header, most recent first. */
  readonly deaths: readonly Death[];
}

export function toStoredMessage(message: OutgoingMessage): StoredMessage {
  const { exchange, routingKey } = message;
  const { content, properties } = cloneMessage(message);
  const routingKeys = [routingKey, ...keysIn(properties.headers.CC), ...keysIn(properties.headers.BCC)];
  delete properties.headers.BCC;
  return { exchange, routingKey, content, properties, routingKeys, deaths: [] };
}

/** A deep copy of a message. Its headers are encoded and decoded, and 64-bit integers among them stay exact. */
export function cloneMessage(message: Message): Message {
  const { content, properties, encodedProperties } = message;
  const writer = new ByteWriter();
  writeTable(writer, properties.headers, encodedProperties);
  const exact = (value: bigint): unknown => (Number.isSafeInteger(Number(value)) ? Number(value) : value);
  const headers = readTableEntries(new ByteReader(writer.written(), TABLE_SIZE_BYTES), exact);
  return {
    content: Buffer.from(content),
    properties: { ...properties, headers },
    encodedProperties: undefined,
  };
}

/** A deep copy of a message as a consumer receives it from RabbitMQ, with the headers that its queue adds. */
export function toReceivedMessage({ content, properties }: Message, added?: MessageHeaders): Message {
  const writer = new ByteWriter();
  writeProperties(writer, {
    content,
    properties: { ...properties, headers: { ...properties.headers, ...added } },
  });
  const received = new ReceivedProperties(new ByteReader(writer.written()));
  const { headers } = received.decoded;
  return {
    content: Buffer.from(content),
    properties: { ...properties, headers },
    encodedProperties: received,
  };
}

/** Returns the message as RabbitMQ would dead-letter it: with `x-death` headers, and without its expiration. */
export function toDeadLetter(
  message: StoredMessage,
  death: { queue: string; reason: DeathReason; now: number },
  to: { exchange: string; routingKey: string | undefined },
): StoredMessage {
  const { queue, reason } = death;
  const { expiration, ...properties } = message.properties;
  const earlier = message.deaths.find((each) => each.queue === queue && each.reason === reason);
  const latest: Death = earlier
    ? { ...earlier, count: earlier.count + 1 }
    : {
        count: 1,
        reason,
        queue,
        time: { '!': 'timestamp', value: Math.floor(death.now / 1000) },
        exchange: message.exchange,
        'routing-keys': [message.routingKey, ...keysIn(properties.headers.CC)],
        'original-expiration': expiration,
      };
  const deaths = [latest, ...message.deaths.filter((each) => each !== earlier)];
  const note = (which: string): MessageHeaders => ({
    [`x-${which}-death-queue`]: queue,
    [`x-${which}-death-reason`]: reason,
    [`x-${which}-death-exchange`]: message.exchange,
  });
  const headers: MessageHeaders = {
    ...note('first'),
    ...properties.headers,
    ...note('last'),
    'x-death': deaths,
  };
  return {
    exchange: to.exchange,
    routingKey: to.routingKey ?? message.routingKey,
    routingKeys: to.routingKey === undefined ? message.routingKeys : [to.routingKey],
    content: message.content,
    properties: { ...properties, headers },
    deaths,
  };
}

/** True if dead-lettering would return the message to `queue` with no rejection in between. RabbitMQ drops those. */
export function wouldCycle({ deaths }: StoredMessage, queue: string): boolean {
  const cycle = deaths.slice(0, deaths.findIndex((death) => death.queue === queue) + 1);
  return cycle.length > 0 && cycle.every(({ reason }) => reason !== 'rejected');
}

function keysIn(header: unknown): string[] {
  return Array.isArray(header) ? (header as string[]) : [];
}
