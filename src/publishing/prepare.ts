import type { StandardSchemaV1 } from '@standard-schema/spec';
import { type Codecs, JSON_TYPE } from '../message/codecs.js';
import { type Contract, isContract, payloadSchemaOf } from '../message/contract.js';
import type { HeaderPropagation } from '../message/header-propagation.js';
import { type Address, describeAddress, type OutgoingMessage } from '../message/message.js';
import { checkOutgoingMessage } from '../message/outgoing-checks.js';
import { partitionHeaders } from '../message/partition-key.js';
import { validate, type ValidationFailure } from '../message/schema-validation.js';
import type { Target } from '../topology/declaration.js';
import { toPartitionEntry } from '../topology/partitions.js';
import { type Plan, resolveAddress } from '../topology/plan.js';
import { notSent } from '../transport/broker-errors.js';
import type { CallLimits, PreparedMessage, Transport } from '../transport/transport.js';
import { ignore } from '../util/async.js';
import type { Clock } from '../util/clock.js';
import { errorMessage, RabbitError } from '../util/errors.js';
import { buildMessage, checkForDelay, delayOf, limitsOf } from './build-message.js';
import { withinLimits } from './call-deadline.js';
import { runMiddleware } from './middleware.js';
import type { PublishMiddleware, PublishOptions, PublishResult } from './publish-options.js';

export interface PublisherDependencies {
  readonly plan: () => Plan;
  readonly codecs: Codecs;
  readonly clock: Clock;
  readonly middleware: readonly PublishMiddleware[];
  /** Present if the configuration has `propagate`. */
  readonly propagation?: HeaderPropagation;
}

/** The arguments of a publish or request, which is addressed either by exchange and routing key or by a contract. */
export type CallArguments<Options> =
  | [exchange: string, routingKey: string, payload: unknown, options?: Options]
  | [contract: Contract, payload: unknown, options?: Options];

export interface PublishCall<Options> {
  readonly exchange: string;
  readonly routingKey: string;
  readonly payload: unknown;
  readonly options: Partial<Options>;
  readonly contract?: Contract;
  readonly schema?: StandardSchemaV1;
  /** A connection attempt to wait for first, within the call's timeout. If it fails, the call fails with its error. */
  readonly connecting?: Promise<void>;
}

export function parseCall<Options>(args: CallArguments<Options>): PublishCall<Options> {
  if (!usesContract(args))
    return { exchange: args[0], routingKey: args[1], payload: args[2], options: args[3] ?? {} };
  const [contract, payload, options] = args;
  const { exchange, routingKey } = contract;
  return {
    exchange,
    routingKey,
    payload,
    options: options ?? {},
    contract,
    schema: payloadSchemaOf(contract),
  };
}

function usesContract<Options>(args: CallArguments<Options>): args is [Contract, unknown, Options?] {
  return isContract(args[0]);
}

/**
 * The first half of every publish, RPC request, transaction message and outbox row. The constructor encodes the
 * payload and starts the timeout, and throws `INVALID_MESSAGE` for bad input. The payload itself is not kept, because
 * only the encoded bytes count toward `publish.maxPendingBytes`.
 */
export class PreparedPublish {
  /** Addressed to its final destination, even if it will first go through the delay ladder. */
  readonly message: OutgoingMessage;
  readonly delay: number;
  private readonly plan: Plan;
  private readonly limits: CallLimits;
  private readonly startedAt: number;
  private readonly schema: StandardSchemaV1 | undefined;
  private readonly connecting: Promise<void> | undefined;

  constructor(
    private readonly deps: PublisherDependencies,
    { exchange, routingKey, payload, options, contract, schema, connecting }: PublishCall<PublishOptions>,
  ) {
    this.startedAt = deps.clock.monotonic();
    this.plan = deps.plan();
    this.schema = schema;
    this.connecting = connecting;
    const address = resolveAddress(this.plan, exchange, routingKey);
    try {
      const now = deps.clock.now();
      this.message = buildMessage(address, payload, options, deps.codecs, now);
      if (contract?.kind === 'message' && contract.partitionKey && options.partitionKey === undefined)
        Object.assign(this.message.properties.headers, partitionHeaders(contract.partitionKey(payload)));
      deps.propagation?.addTo(this.message.properties);
      this.delay = delayOf(options, now);
      this.limits = limitsOf(options, this.plan.settings.publish.timeout);
    } catch (cause) {
      throw invalidMessage(address, cause);
    }
  }

  /**
   * Validates the payload and runs the publish middleware, with `write` as the innermost `next()`. It may throw
   * synchronously. `onEnd` is called however the publish ends.
   */
  send(write: Transport['publish'], onEnd: () => void = ignore): Promise<PublishResult> {
    let sent: Promise<void>;
    try {
      const ready = this.whenReady();
      sent = ready ? ready.then(() => this.runMiddleware(write)) : this.runMiddleware(write);
    } catch (error) {
      onEnd();
      throw error;
    }
    return sent.then(
      () => {
        onEnd();
        return { messageId: this.message.properties.messageId ?? '' };
      },
      (error: unknown) => {
        onEnd();
        throw error;
      },
    );
  }

  /** Returns a promise only for a pending connection or an async schema, so that other publishes keep their order. */
  private whenReady(): Promise<unknown> | undefined {
    const step = this.connecting ?? (this.schema && this.validate(this.schema));
    if (!step) return undefined;
    const problem = this.connecting ? 'there was no connection to the broker' : 'its schema did not finish';
    return withinLimits(step, this.limitsNow(), this.deps.clock, {
      timeoutError: () => notSent(this.message, `${problem} within ${this.limits.timeout} ms`),
      written: false,
    });
  }

  private validate(schema: StandardSchemaV1): Promise<unknown> | undefined {
    const fail = (cause: unknown): never => {
      throw invalidMessage(this.message, cause);
    };
    try {
      // Validate the decoded message, which is what a handler will see. A Date, for example, arrives as a string.
      const checked = validate(schema, this.deps.codecs.decode(this.message, JSON_TYPE), validationError);
      return checked instanceof Promise ? checked.catch(fail) : undefined;
    } catch (cause) {
      return fail(cause);
    }
  }

  private runMiddleware(write: Transport['publish']): Promise<void> {
    if (this.deps.middleware.length === 0) return this.checkAndWrite(write);
    return runMiddleware(this.deps, this.message, this.limitsNow(), () => this.checkAndWrite(write));
  }

  private checkAndWrite(write: Transport['publish']): Promise<void> {
    const prepared = checkAndRoute(this.plan, this.message, this.delay);
    const limits = this.limitsNow();
    // Check the timeout here too, because no timer fires while a codec, schema or middleware blocks the event loop.
    if (limits.spent >= limits.timeout)
      throw notSent(this.message, `its codec, schema and middleware took all of its ${limits.timeout} ms`);
    return write(prepared, limits);
  }

  private limitsNow(): CallLimits & { readonly spent: number } {
    const { timeout, signal } = this.limits;
    return { timeout, signal, spent: Math.floor(this.deps.clock.monotonic() - this.startedAt) };
  }
}

/** Checks that the broker can accept a message, and reroutes it through the delay ladder if it has a delay. */
export function checkAndRoute(plan: Plan, message: OutgoingMessage, delay: number): PreparedMessage {
  let bytes: number;
  try {
    bytes = checkOutgoingMessage(message, plan.settings.limits.messageBytes);
    if (delay > 0) checkForDelay(message);
  } catch (cause) {
    throw invalidMessage(message, cause);
  }
  if (delay === 0)
    return { message: message.exchange === '' ? routeSend(plan, message) : message, bytes, isFromApp: true };
  // The delay ladder delivers through a binding, which bypasses RabbitMQ's ban on publishing to internal exchanges.
  if (plan.settings.exchanges.some(({ name, internal }) => internal && name === message.exchange)) {
    throw new RabbitError(
      'REFUSED',
      `The message to ${describeAddress(message)} cannot be delayed: the exchange is internal. Publish to an exchange that routes to it instead.`,
    );
  }
  const target: Target =
    message.exchange === ''
      ? { kind: 'queue', name: message.routingKey }
      : { kind: 'exchange', name: message.exchange };
  return { ...plan.ladder.route(message, target, delay), bytes, isFromApp: true };
}

/** Only the default exchange routes CC and BCC to other queues, so such a message takes the forwarding queue. */
function routeSend({ routing }: Plan, message: OutgoingMessage): OutgoingMessage {
  if (!routing.queues.get(message.routingKey)?.partitions) return message;
  const { CC, BCC } = message.properties.headers;
  return (CC ?? BCC) === undefined ? toPartitionEntry(message, message.routingKey) : message;
}

export function invalidMessage(address: Address, cause: unknown): RabbitError {
  const to = describeAddress({
    exchange: shorten(address.exchange),
    routingKey: shorten(address.routingKey),
  });
  return new RabbitError('INVALID_MESSAGE', `The message to ${to} cannot be sent: ${errorMessage(cause)}.`, {
    cause,
  });
}

function validationError({ details }: ValidationFailure): Error {
  return new TypeError(
    `after encoding and decoding, the payload does not match its contract (${details.join('; ')})`,
  );
}

function shorten(name: unknown): string {
  return String(name).slice(0, 255);
}
