import type { RmqRecordOptions } from '@nestjs/microservices';
import { type MessageHeaders, type MessageProperties, TRANSIENT } from '../message/message.js';
import type { PublishMiddleware, PublishOptions } from '../publishing/publish-options.js';

/** amqplib's publish options, as accepted by Nest's `RmqRecordBuilder` and by `channel.publish`. */
export interface RecordOptions extends Omit<RmqRecordOptions, 'headers'> {
  readonly headers?: MessageHeaders;
  readonly correlationId?: string;
  readonly replyTo?: string;
}

/** A temporary header for the AMQP properties that `PublishOptions` lacks. `applyProperties` removes it before sending. */
const PROPERTIES_HEADER = 'warren:properties';

export function toPublishOptions(options: RecordOptions = {}): PublishOptions {
  const { CC, BCC, persistent, deliveryMode, expiration } = options;
  const { priority, mandatory, messageId, correlationId, type } = options;
  const { contentType, contentEncoding, timestamp, appId, userId, replyTo } = options;
  const properties = Object.entries({ contentType, contentEncoding, timestamp, appId, userId, replyTo });
  return {
    priority,
    mandatory,
    messageId,
    correlationId,
    type,
    expiration: expiration === undefined ? undefined : Number(expiration),
    persistent: persistent ?? (deliveryMode !== TRANSIENT && deliveryMode !== false),
    headers: {
      ...options.headers,
      ...(CC && { CC: [CC].flat() }),
      ...(BCC && { BCC: [BCC].flat() }),
      [PROPERTIES_HEADER]: Object.fromEntries(properties.filter(([, value]) => value !== undefined)),
    },
  };
}

/** Moves the temporary header's values into the message's properties. It runs first, so user middleware sees them. */
export const applyProperties: PublishMiddleware = (message, next) => {
  const { [PROPERTIES_HEADER]: carried, ...headers } = message.properties.headers;
  Object.assign(message.properties, carried as Partial<MessageProperties>, { headers });
  return next();
};
