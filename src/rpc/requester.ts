import type { StandardSchemaV1 } from '@standard-schema/spec';
import { concatMap, defer, dematerialize, materialize, Observable } from 'rxjs';
import { JSON_TYPE } from '../message/codecs.js';
import { errorSchemasOf, replySchemaOf } from '../message/contract.js';
import { Header, readCountHeader } from '../message/headers.js';
import { describeAddress, type Message } from '../message/message.js';
import { validate, type ValidationFailure } from '../message/schema-validation.js';
import { limitsOf } from '../publishing/build-message.js';
import { withinLimits } from '../publishing/call-deadline.js';
import type { PendingCallLimiter } from '../publishing/pending-call-limiter.js';
import {
  type CallArguments,
  parseCall,
  PreparedPublish,
  type PublishCall,
  type PublisherDependencies,
} from '../publishing/prepare.js';
import type { MessageOptions } from '../publishing/publish-options.js';
import { onAbort } from '../util/async.js';
import { errorMessage, RabbitError, RpcError, rpcErrorWith } from '../util/errors.js';
import { detailsSchemaOf } from './declared-errors.js';
import type { PendingRequests, ReplyHandler } from './pending-requests.js';
import { isErrorReply, parseErrorReply } from './reply-format.js';

/** The options of `request()` and `stream()`. The module sets `correlationId` and `expiration` itself. */
export type RequestOptions = MessageOptions;

type Emit = (item: unknown) => void;

/** A fixed abort reason. Without one, each `abort()` would create an exception with a stack trace, which is slow. */
const UNSUBSCRIBED = 'The caller unsubscribed.';

/** The RPC client: sends requests, and turns their replies into values or errors. */
export class Requester {
  constructor(
    private readonly deps: PublisherDependencies,
    private readonly pending: PendingRequests,
    private readonly limiter: PendingCallLimiter,
  ) {}

  request(...args: CallArguments<RequestOptions>): Promise<unknown> {
    const request = parseCall(args);
    const schema = replySchemaOf(request.contract);
    const startedAt = this.deps.clock.monotonic();
    let answer: unknown;
    try {
      return this.call(request, (reply) => {
        answer = this.decodeReply(reply, request.options);
        return false;
      }).then(
        () => (schema ? this.checkReply(schema, answer, request, startedAt) : answer),
        (error: unknown) => this.rethrowChecked(error, request, startedAt),
      );
    } catch (error) {
      return Promise.reject(error);
    }
  }

  stream(...args: CallArguments<RequestOptions>): Observable<unknown> {
    const request = parseCall(args);
    const schema = replySchemaOf(request.contract);
    const items = this.items(request);
    if (!schema && !errorSchemasOf(request.contract)) return items;
    const { clock } = this.deps;
    return defer(() => {
      let waitingSince = clock.monotonic();
      return items.pipe(
        // An error waits its turn like an item, or it would overtake the items that are still being validated.
        materialize(),
        concatMap(async (next) => {
          if (next.kind === 'E') return this.rethrowChecked(next.error, request, waitingSince);
          if (next.kind === 'C' || !schema) return next;
          const value = await this.checkReply(schema, next.value, request, waitingSince);
          waitingSince = clock.monotonic();
          return { kind: 'N' as const, value };
        }),
        dematerialize(),
      );
    });
  }

  /** Rethrows a request's error. If the contract declares it, its details are the output of their schema. */
  private async rethrowChecked(error: unknown, request: RpcRequest, since: number): Promise<never> {
    const schema = detailsSchemaOf(request.contract, error);
    if (!schema || !(error instanceof RpcError)) throw error;
    throw rpcErrorWith(error, { details: await this.checkReply(schema, error.details, request, since) });
  }

  /** Validates a reply. An async schema must finish within the rest of the timeout that started at `since`. */
  private checkReply(schema: StandardSchemaV1, reply: unknown, request: RpcRequest, since: number): unknown {
    const checked = validate(schema, reply, validationError);
    if (!(checked instanceof Promise)) return checked;
    const { clock, plan } = this.deps;
    const { timeout, signal } = limitsOf(request.options, plan().settings.rpc.timeout);
    const timeoutError = (): Error =>
      new RabbitError(
        'RPC_TIMEOUT',
        `A reply came from ${describeAddress(request)}, but its schema did not finish within the call's ${timeout} ms.`,
      );
    const limits = { timeout, signal, spent: clock.monotonic() - since };
    return withinLimits(checked, limits, clock, { timeoutError, written: true });
  }

  private items(request: RpcRequest): Observable<unknown> {
    const { options } = request;
    return this.observe({ ...request, streams: true }, (emit) => {
      let expected = 0;
      return (reply): boolean => {
        const item = this.decodeReply(reply, options);
        const { headers } = reply.properties;
        const sequence = readCountHeader(headers, Header.sequence);
        // Skip duplicates: the server may send stream items again after a reconnect.
        if (sequence !== undefined && sequence < expected) return true;
        if (sequence !== undefined && sequence > expected) {
          throw new RabbitError(
            'RPC_INTERRUPTED',
            `Item ${expected} of the stream was lost in transit. Send the request again.`,
          );
        }
        if (headers[Header.end] !== undefined) return false;
        expected += 1;
        emit(item);
        // A server without stream support sends one plain reply, with no sequence number, which ends the stream.
        return sequence !== undefined;
      };
    });
  }

  /** Sends a new request for each subscriber, and stops waiting for replies when it unsubscribes. */
  observe(request: RpcRequest, createHandler: (emit: Emit) => ReplyHandler): Observable<unknown> {
    return new Observable((subscriber) => {
      const unsubscribed = new AbortController();
      const given = request.options.signal;
      const abort = (): void => unsubscribed.abort(given?.reason);
      if (given?.aborted) abort();
      const stopListening = onAbort(given, abort);
      const emit: Emit = (item) => subscriber.next(item);
      const onReply = createHandler(this.deps.propagation?.bind(emit) ?? emit);
      subscriber.add(() => {
        stopListening();
        unsubscribed.abort(UNSUBSCRIBED);
      });
      // If the request is invalid, this throws synchronously, and RxJS passes the error to the subscriber.
      this.call({ ...request, options: { ...request.options, signal: unsubscribed.signal } }, onReply).then(
        () => subscriber.complete(),
        (error: unknown) => subscriber.error(error),
      );
    });
  }

  /** Decodes a reply's payload. Throws an `RpcError` for an error reply, or if the reply cannot be decoded. */
  decodeReply(reply: Message, { contentType = JSON_TYPE }: RequestOptions): unknown {
    let payload: unknown;
    try {
      payload = this.deps.codecs.decode(reply, contentType);
    } catch (cause) {
      throw new RpcError('INVALID_REPLY', `The reply cannot be decoded: ${errorMessage(cause)}`);
    }
    if (isErrorReply(reply)) throw parseErrorReply(payload);
    return payload;
  }

  private call(request: RpcRequest, onReply: ReplyHandler): Promise<unknown> {
    const { options, streams } = request;
    const { priority, headers, messageId, type, contentType, signal } = options;
    const timeout = options.timeout ?? this.deps.plan().settings.rpc.timeout;
    const allowed = { priority, headers, messageId, type, contentType, signal, timeout, persistent: false };
    const publish = new PreparedPublish(this.deps, { ...request, options: allowed });
    // Released on the confirm, so that a request that is only waiting for its reply does not count toward maxPending.
    const release = this.limiter.acquire(publish.message, publish.message.content.length, 'other');
    return publish.send((prepared, limits) => {
      if (streams) prepared.message.properties.headers[Header.stream] = true;
      return this.pending.send(prepared, limits, onReply, release);
    }, release);
  }
}

export interface RpcRequest extends PublishCall<RequestOptions> {
  readonly streams?: boolean;
}

function validationError({ paths, details }: ValidationFailure): Error {
  return new RpcError('INVALID_REPLY', `The reply does not match its contract at ${paths}`, details);
}
