import { concatMap, Observable } from 'rxjs';
import { JSON_TYPE } from '../message/codecs.js';
import { replySchemaOf } from '../message/contract.js';
import { messageOf, RabbitError, RpcError } from '../message/errors.js';
import { countIn, Header } from '../message/headers.js';
import type { Message } from '../message/message.js';
import { type Misfit, validate } from '../message/validation.js';
import { type Call, type CallArguments, callOf } from '../publishing/publish-call.js';
import { onAbort } from '../message/waiting.js';
import type { MessageOptions } from '../publishing/publish-options.js';
import { type LastStep, Publisher, type PublisherParts } from '../publishing/publisher.js';
import type { PendingCalls, ReplyTaker } from './pending-calls.js';
import { errorIn, isErrorReply } from './wire.js';

/** The options of `request()` and `stream()`. The module sets `correlationId` and `expiration` itself. */
export type RequestOptions = MessageOptions;

/** Sends requests, and turns their replies into values and errors. */
export class Requester {
  constructor(
    private readonly parts: PublisherParts,
    private readonly calls: PendingCalls,
  ) {}

  async request(...args: CallArguments<RequestOptions>): Promise<unknown> {
    const request = callOf(args);
    let answer: unknown;
    await this.call(request, (reply) => {
      answer = this.read(reply, request.options);
      return false;
    });
    const schema = replySchemaOf(request.contract);
    return schema ? validate(schema, answer, misfitError) : answer;
  }

  stream(...args: CallArguments<RequestOptions>): Observable<unknown> {
    const request = callOf(args);
    const schema = replySchemaOf(request.contract);
    const items = this.items(request);
    return schema ? items.pipe(concatMap(async (item) => validate(schema, item, misfitError))) : items;
  }

  private items(request: Request): Observable<unknown> {
    const { options } = request;
    return this.observe({ ...request, streams: true }, (emit) => {
      let expected = 0;
      return (reply): boolean => {
        const item = this.read(reply, options);
        const { headers } = reply.properties;
        const sequence = countIn(headers, Header.sequence);
        // After a lost connection, a server may send items again.
        if (sequence !== undefined && sequence < expected) return true;
        if (sequence !== undefined && sequence > expected) {
          throw new RabbitError(
            'RPC_INTERRUPTED',
            `Item ${expected} of the stream was lost on its way. Ask again.`,
          );
        }
        if (headers[Header.end] !== undefined) return false;
        expected += 1;
        emit(item);
        // A server that knows nothing of streams sends one plain reply.
        return sequence !== undefined;
      };
    });
  }

  /** Sends the request anew for each subscriber, and stops listening when that one leaves. */
  observe(request: Request, takerFor: (emit: (item: unknown) => void) => ReplyTaker): Observable<unknown> {
    return new Observable((subscriber) => {
      const left = new AbortController();
      const given = request.options.signal;
      const abort = (): void => left.abort(given?.reason);
      if (given?.aborted) abort();
      const stopListening = onAbort(given, abort);
      const take = takerFor((item) => subscriber.next(item));
      this.call({ ...request, options: { ...request.options, signal: left.signal } }, take).then(
        () => subscriber.complete(),
        (error: unknown) => subscriber.error(error),
      );
      return (): void => {
        stopListening();
        left.abort();
      };
    });
  }

  /** A reply's payload. Throws the `RpcError` of an error reply, and one for a reply that cannot be decoded. */
  read(reply: Message, { contentType = JSON_TYPE }: RequestOptions): unknown {
    let payload: unknown;
    try {
      payload = this.parts.codecs.decode(reply, contentType);
    } catch (cause) {
      throw new RpcError('INVALID_REPLY', `The reply cannot be decoded: ${messageOf(cause)}`);
    }
    if (isErrorReply(reply)) throw errorIn(payload);
    return payload;
  }

  private call(
    { exchange, routingKey, payload, options, schema, streams }: Request,
    take: ReplyTaker,
  ): Promise<unknown> {
    const { priority, headers, messageId, type, contentType, signal } = options;
    const timeout = options.timeout ?? this.parts.plan().settings.rpc.timeout;
    const send: LastStep = (parcel, limits) => {
      if (streams) parcel.message.properties.headers[Header.stream] = true;
      return this.calls.call(parcel, limits, take);
    };
    const sendOptions = {
      priority,
      headers,
      messageId,
      type,
      contentType,
      signal,
      timeout,
      persistent: false,
    };
    return new Publisher(this.parts, send).perform({
      exchange,
      routingKey,
      payload,
      options: sendOptions,
      schema,
    });
  }
}

export interface Request extends Call<RequestOptions> {
  readonly streams?: boolean;
}

function misfitError({ places, details }: Misfit): Error {
  return new RpcError('INVALID_REPLY', `The reply does not fit its contract at ${places}`, details);
}
