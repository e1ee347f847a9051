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
import { type Reply, replyAddress } from './reply-format.js';

/** A @golevelup/nestjs-rabbitmq caller that sets this header ignores any reply that does not echo it. */
const REQUEST_ID = 'X-Request-ID';

/** Sends one reply to an RPC request. Rejects if the reply cannot be encoded, or the broker does not confirm it. */
export async function sendReply(
  reply: Reply,
  attempt: RunningAttempt,
  deps: ConsumerDependencies,
): Promise<void> {
  const startedAt = deps.transport.clock.monotonic();
  await publish(await prepareReply(reply, attempt, deps), deps, startedAt);
}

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

  /** Like `sendReply`, but keeps the replies in order even if the calls are not awaited. */
  async send(reply: Reply): Promise<void> {
    if (this.closed) return;
    const startedAt = this.deps.transport.clock.monotonic();
    let packed: PreparedMessage | Promise<PreparedMessage>;
    try {
      packed = prepareReply(reply, this.attempt, this.deps);
    } catch (error) {
      packed = Promise.reject(error);
    }
    if (this.last || packed instanceof Promise) {
      const own = Promise.resolve(packed);
      own.catch(ignore);
      this.last = this.last?.then(() => own) ?? own;
      packed = await this.last;
    }
    try {
      await publish(packed, this.deps, startedAt);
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
}

function publish(
  prepared: PreparedMessage,
  { transport, plan }: ConsumerDependencies,
  startedAt: number,
): Promise<void> {
  const spent = Math.floor(transport.clock.monotonic() - startedAt);
  return transport.publish(prepared, { timeout: plan().settings.publish.timeout, spent });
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
  };
  const schema = replySchemaOf(route.handler.options.message);
  const prepared = { message, bytes: checkOutgoingMessage(message, plan().settings.limits.messageBytes) };
  const checked =
    schema && carriesResult(reply) && validate(schema, codecs.decode(message, contentType), validationError);
  if (!(checked instanceof Promise)) return prepared;
  const { timeout } = plan().settings.publish;
  const timeoutError = (): Error =>
    new Error(`The schema of the handler's reply did not finish within publish.timeout (${timeout} ms)`);
  return withinLimits(checked, { timeout }, transport.clock, { timeoutError, written: false }).then(
    () => prepared,
  );
}

function carriesResult({ headers = {} }: Reply): boolean {
  return !(Header.error in headers || Header.end in headers);
}

function validationError({ paths: places }: ValidationFailure): Error {
  return new TypeError(`The handler's reply does not match its contract at ${places}`);
}
