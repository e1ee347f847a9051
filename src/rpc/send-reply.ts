import type { ConsumerDependencies } from '../consuming/consumer-dependencies.js';
import type { RunningAttempt } from '../consuming/handlers/handler.js';
import { replySchemaOf } from '../message/contract.js';
import { isShortString } from '../message/header-table.js';
import { Header } from '../message/headers.js';
import { type OutgoingMessage, TRANSIENT } from '../message/message.js';
import { checkOutgoingMessage } from '../message/outgoing-checks.js';
import { validate, type ValidationFailure } from '../message/schema-validation.js';
import { withinLimits } from '../publishing/call-deadline.js';
import type { PreparedMessage } from '../transport/transport.js';
import { ignore } from '../util/async.js';
import type { RabbitError } from '../util/errors.js';
import { checkErrorReply } from './declared-errors.js';
import { type Reply, replyAddress } from './reply-format.js';

/** A @golevelup/nestjs-rabbitmq caller that sets this header ignores any reply that does not echo it. */
const REQUEST_ID = 'X-Request-ID';

/** Sends the replies to one request in order. After a reply that cannot be encoded, no further ones are sent. */
export class ReplySender {
  /** True if a reply was written but never confirmed, so the caller may or may not have received it. */
  hasUnconfirmed = false;
  /** The reply that later ones must wait for. Set only after an async schema check or an encoding failure. */
  private last: Promise<PreparedMessage> | undefined;
  private closed = false;

  constructor(
    private readonly attempt: RunningAttempt,
    private readonly deps: ConsumerDependencies,
  ) {}

  /** Need not be awaited to keep the order. Rejects if the reply cannot be encoded, or is not confirmed. */
  async send(reply: Reply): Promise<void> {
    if (this.closed) return;
    const startedAt = this.deps.transport.clock.monotonic();
    let prepared: PreparedMessage | Promise<PreparedMessage>;
    try {
      prepared = prepareReply(reply, this.attempt, this.deps);
    } catch (error) {
      prepared = Promise.reject(error);
    }
    if (this.last || prepared instanceof Promise) {
      const own = Promise.resolve(prepared);
      own.catch(ignore);
      this.last = this.last?.then(() => own) ?? own;
      prepared = await this.last;
    }
    try {
      await this.publish(prepared, startedAt);
    } catch (error) {
      this.hasUnconfirmed ||= (error as RabbitError).code === 'UNCONFIRMED';
      throw error;
    }
  }

  /** Ignores further replies, and resolves once the earlier ones have been passed to the transport. */
  async close(): Promise<void> {
    this.closed = true;
    await this.last?.catch(ignore);
  }

  /** Sends an error reply, which unlike other replies is allowed after `close`. */
  async sendError(reply: Reply): Promise<void> {
    const startedAt = this.deps.transport.clock.monotonic();
    await this.publish(await prepareReply(reply, this.attempt, this.deps), startedAt);
  }

  private publish(prepared: PreparedMessage, startedAt: number): Promise<void> {
    const { transport, plan } = this.deps;
    const spent = Math.floor(transport.clock.monotonic() - startedAt);
    return transport.publish(prepared, { timeout: plan().settings.publish.timeout, spent });
  }
}

function prepareReply(
  reply: Reply,
  { ctx, incoming, route }: RunningAttempt,
  { codecs, plan, transport }: ConsumerDependencies,
): PreparedMessage | Promise<PreparedMessage> {
  const requestType = ctx.properties.contentType ?? incoming.queue.consume.contentType;
  const { content, contentType } = codecs.encode(
    reply.payload,
    reply.contentType ?? codecs.replyType(requestType, reply.payload),
  );
  const { headers = {} } = reply;
  const requestId = ctx.headers[REQUEST_ID];
  const { exchange, routingKey } = replyAddress(ctx.properties.replyTo ?? '');
  const message: OutgoingMessage = {
    exchange,
    routingKey,
    content,
    // RabbitMQ returns every mandatory direct reply as unroutable, even one that it delivered.
    mandatory: false,
    properties: {
      headers: isShortString(requestId) ? { ...headers, [REQUEST_ID]: requestId } : headers,
      contentType,
      deliveryMode: TRANSIENT,
      correlationId: ctx.correlationId ?? ctx.messageId,
    },
    // The caller matches the reply by the bytes of these ids, which need not be valid UTF-8.
    encodedProperties: incoming.delivery.encodedProperties,
  };
  const schema = replySchemaOf(route.handler.options.message);
  const prepared = { message, bytes: checkOutgoingMessage(message, plan().settings.limits.messageBytes) };
  const checked =
    Header.error in headers
      ? checkErrorReply(route.handler.options.message, codecs.decode(message, contentType))
      : schema &&
        !(Header.end in headers) &&
        validate(schema, codecs.decode(message, contentType), validationError);
  if (!(checked instanceof Promise)) return prepared;
  const { timeout } = plan().settings.publish;
  const timeoutError = (): Error =>
    new Error(`The schema of the handler's reply did not finish within publish.timeout (${timeout} ms)`);
  const inTime = withinLimits(checked, { timeout }, transport.clock, { timeoutError, written: false });
  return inTime.then(() => prepared);
}

function validationError({ paths }: ValidationFailure): Error {
  return new TypeError(`The handler's reply does not match its contract at ${paths}`);
}
