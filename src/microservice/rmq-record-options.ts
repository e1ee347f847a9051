import type { RmqRecordOptions } from '@nestjs/microservices';
import { type MessageHeaders, type MessageProperties, TRANSIENT } from '../message/message.js';
import type { PublishMiddleware, PublishOptions } from '../publishing/publish-options.js';

/** The driver's options for a message, as `RmqRecordBuilder` and a channel take them. */
export interface RecordOptions extends Omit<RmqRecordOptions, 'headers'> {
  readonly headers?: MessageHeaders;
  readonly correlationId?: string;
  readonly replyTo?: string;
}

/** Carries the properties that `PublishOptions` lacks as far as `applyProperties`. It never reaches the wire. */
const PROPERTIES_HEADER = 'warren:properties';

export function toPublishOptions(options: RecordOptions = {}): PublishOptions {
  const {
    CC,
    BCC,
    persistent,
    deliveryMode,
    expiration,
    priority,
    mandatory,
    messageId,
    correlationId,
    type,
  } = options;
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

/** The outermost middleware, so that the user's own see the whole message. */
export const applyProperties: PublishMiddleware = (message, next) => {
  const { [PROPERTIES_HEADER]: carried, ...headers } = message.properties.headers;
  Object.assign(message.properties, carried as Partial<MessageProperties>, { headers });
  return next();
};
