import type { ConsumerParts } from '../consuming/consumer-parts.js';
import type { RunningAttempt } from '../consuming/handler.js';
import { replySchemaOf } from '../message/contract.js';
import { Header } from '../message/headers.js';
import { type OutgoingMessage, TRANSIENT } from '../message/message.js';
import { type Misfit, validate } from '../message/validation.js';
import { checkForWire } from '../message/wire-check.js';
import { type Reply, replyAddress } from './wire.js';

/** Sends one reply to the request of `attempt`. Rejects if it cannot be encoded, or the broker does not take it. */
export async function sendReply(
  reply: Reply,
  { ctx, arrival, route }: RunningAttempt,
  parts: ConsumerParts,
): Promise<void> {
  const { codecs, transport } = parts;
  const { limits, publish } = parts.plan().settings;
  const requestType = ctx.properties.contentType ?? arrival.queue.consume.contentType;
  const { content, contentType } = codecs.encode(
    reply.payload,
    reply.contentType ?? codecs.replyType(requestType, reply.payload),
  );
  const message: OutgoingMessage = {
    ...replyAddress(ctx.properties.replyTo ?? ''),
    content,
    // The broker returns every mandatory direct reply, even one that arrived.
    mandatory: false,
    properties: {
      headers: reply.headers ?? {},
      contentType,
      deliveryMode: TRANSIENT,
      correlationId: ctx.correlationId ?? ctx.messageId,
    },
  };
  const schema = replySchemaOf(route.handler.options.message);
  if (schema && carriesResult(reply))
    await validate(schema, codecs.decode(message, contentType), misfitError);
  await transport.publish(
    { message, bytes: checkForWire(message, limits.messageBytes) },
    { timeout: publish.timeout },
  );
}

function carriesResult({ headers = {} }: Reply): boolean {
  return !(Header.error in headers || Header.end in headers);
}

function misfitError({ places }: Misfit): Error {
  return new TypeError(`The handler's reply does not fit its contract at ${places}`);
}
