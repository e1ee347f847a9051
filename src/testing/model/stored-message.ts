import { isPlainObject } from '../../message/header-table.js';
import type { Message, MessageHeaders, OutgoingMessage } from '../../message/message.js';

export type DeathReason = 'rejected' | 'expired' | 'maxlen' | 'delivery_limit';

/** An entry of the `x-death` header. */
interface Death extends MessageHeaders {
  readonly queue: string;
  readonly reason: DeathReason;
  readonly count: number;
}

/** A message inside the broker. It is never changed, so any number of queues can hold the same one. */
export interface StoredMessage extends Readonly<Message> {
  readonly exchange: string;
  readonly routingKey: string;
  /** The routing key, and those of the headers `CC` and `BCC`. */
  readonly routingKeys: readonly string[];
  /** Latest first. */
  readonly deaths: readonly Death[];
}

export function toStoredMessage(message: OutgoingMessage): StoredMessage {
  const { exchange, routingKey } = message;
  const { content, properties } = cloneMessage(message);
  const routingKeys = [routingKey, ...keysIn(properties.headers.CC), ...keysIn(properties.headers.BCC)];
  delete properties.headers.BCC;
  return { exchange, routingKey, content, properties, routingKeys, deaths: [] };
}

/** Shares nothing with the original, as after a trip over the wire. */
export function cloneMessage({ content, properties }: Message): Message {
  const copy = (value: unknown): unknown => {
    if (Buffer.isBuffer(value)) return Buffer.from(value);
    if (Array.isArray(value)) return value.map(copy);
    return isPlainObject(value) ? copyTable(value) : value;
  };
  const copyTable = (table: object): MessageHeaders =>
    Object.fromEntries(
      Object.entries(table).flatMap(([name, value]) => (value === undefined ? [] : [[name, copy(value)]])),
    );
  return {
    content: Buffer.from(content),
    properties: { ...properties, headers: copyTable(properties.headers) },
  };
}

/** The message as its queue hands it to the dead-letter exchange. */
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

/** Whether it would come back to a queue with no consumer having had a say on the way. */
export function wouldCycle({ deaths }: StoredMessage, queue: string): boolean {
  const cycle = deaths.slice(0, deaths.findIndex((death) => death.queue === queue) + 1);
  return cycle.length > 0 && cycle.every(({ reason }) => reason !== 'rejected');
}

function keysIn(header: unknown): string[] {
  return Array.isArray(header) ? (header as string[]) : [];
}
