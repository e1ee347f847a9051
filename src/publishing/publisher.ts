import type { StandardSchemaV1 } from '@standard-schema/spec';
import type { Clock } from '../util/clock.js';
import { type Codecs, JSON_TYPE } from '../message/codecs.js';
import { type BatchResult, errorMessage, RabbitError } from '../util/errors.js';
import { type Address, describeAddress, type OutgoingMessage } from '../message/message.js';
import { type ValidationFailure, validate } from '../message/schema-validation.js';
import { ignore } from '../util/async.js';
import { checkOutgoingMessage } from '../message/outgoing-checks.js';
import type { Target } from '../topology/declaration.js';
import { type Plan, resolveAddress } from '../topology/plan.js';
import type { CallLimits, PreparedMessage } from '../transport/transport.js';
import type { PendingCallLimiter } from './pending-call-limiter.js';
import { notSent, timeLeft, withinLimits } from './call-deadline.js';
import { checkForDelay, buildMessage, delayOf, limitsOf } from './build-message.js';
import { runMiddleware } from './middleware.js';
import { type PublishCall, type CallArguments, parseCallArguments } from './call-arguments.js';
import type { BatchMessage, PublishMiddleware, PublishOptions, PublishResult } from './publish-options.js';

export interface PublisherDependencies {
  readonly plan: () => Plan;
  readonly codecs: Codecs;
  readonly clock: Clock;
  readonly middleware: readonly PublishMiddleware[];
}

/**
 * Where a finished message goes: to the broker, into a transaction, or out as a request. The outbox keeps
 * `message` and `delay`, of which the parcel was made, and packs them again with what is left of the delay.
 * A request calls `release` once it is confirmed, so that its wait for a reply takes no room in the backlog.
 */
export type LastStep = (
  parcel: PreparedMessage,
  limits: CallLimits,
  message: OutgoingMessage,
  delay: number,
  release: () => void,
) => Promise<void>;

interface Composed {
  readonly plan: Plan;
  readonly message: OutgoingMessage;
  readonly delay: number;
  readonly limits: CallLimits;
  readonly startedAt: number;
}

/** Takes a payload to its last step: encodes it, runs middleware, checks it, and picks the direct or delayed route. */
export class Publisher {
  constructor(
    private readonly parts: PublisherDependencies,
    private readonly lastStep: LastStep,
    private readonly counter?: PendingCallLimiter,
  ) {}

  publish(...args: CallArguments<PublishOptions>): Promise<PublishResult> {
    return this.perform(parseCallArguments(args));
  }

  perform(call: PublishCall<PublishOptions>): Promise<PublishResult> {
    try {
      return this.start(call);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /**
   * As `perform`, but it throws what it refuses at once. Nothing here awaits, since that would keep the payload
   * alive beside its bytes, where no bound counts it.
   */
  start(call: PublishCall<PublishOptions>, isRequest = false): Promise<PublishResult> {
    const composed = this.compose(call);
    const { message } = composed;
    const isPlain = !isRequest && !call.schema && this.parts.middleware.length === 0;
    const release =
      this.counter?.acquire(message, message.content.length, isPlain ? 'plain' : 'other') ?? ignore;
    let sent: Promise<void>;
    try {
      const ready = this.whenReady(call, composed);
      sent = ready ? ready.then(() => this.send(composed, release)) : this.send(composed, release);
    } catch (error) {
      release();
      throw error;
    }
    return sent.then(
      () => {
        release();
        return { messageId: message.properties.messageId ?? '' };
      },
      (error: unknown) => {
        release();
        throw error;
      },
    );
  }

  async publishBatch(messages: readonly BatchMessage[]): Promise<PublishResult[]> {
    if (!Array.isArray(messages as unknown)) {
      throw new RabbitError(
        'INVALID_MESSAGE',
        'A batch must be an array of { exchange, routingKey, payload }.',
      );
    }
    const results: BatchResult[] = [];
    const pending: Promise<unknown>[] = [];
    for (const [index, options] of messages.entries()) {
      try {
        const { exchange, routingKey, payload } = options;
        const settled = this.start({ exchange, routingKey, payload, options }).then(
          ({ messageId }) => (results[index] = { status: 'confirmed', messageId }),
          (error: unknown) => (results[index] = failed(error)),
        );
        pending.push(settled);
      } catch (error) {
        results[index] = failed(error);
      }
    }
    await Promise.all(pending);
    const confirmed = results.flatMap((result) =>
      result.status === 'confirmed' ? [{ messageId: result.messageId }] : [],
    );
    if (confirmed.length === messages.length) return confirmed;

    const first = results.find((result) => result.status === 'failed');
    throw new RabbitError(
      'BATCH_FAILED',
      `${messages.length - confirmed.length} of ${messages.length} messages failed; see results. The first: ${first?.error.message}`,
      { results },
    );
  }

  private compose({ exchange, routingKey, payload, options }: PublishCall<PublishOptions>): Composed {
    const { clock, codecs } = this.parts;
    const startedAt = clock.monotonic();
    const plan = this.parts.plan();
    const address = resolveAddress(plan, exchange, routingKey);
    try {
      const now = clock.now();
      return {
        plan,
        message: buildMessage(address, payload, options, codecs, now),
        delay: delayOf(options, now),
        limits: limitsOf(options, plan.settings.publish.timeout),
        startedAt,
      };
    } catch (cause) {
      throw invalidMessage(address, cause);
    }
  }

  /** A promise only where there is something to wait for, so that other calls keep their order. */
  private whenReady(
    { schema, connecting }: PublishCall<PublishOptions>,
    composed: Composed,
  ): Promise<unknown> | undefined {
    const step = connecting ?? (schema && this.check(schema, composed.message));
    if (!step) return undefined;
    const { message, limits } = composed;
    const fault = connecting ? 'there was no connection to the broker' : 'its schema did not finish';
    return withinLimits(step, this.limitsNow(composed), this.parts.clock, {
      late: () => notSent(message, `${fault} within ${limits.timeout} ms`),
      written: false,
    });
  }

  private check(schema: StandardSchemaV1, message: OutgoingMessage): Promise<unknown> | undefined {
    const refuse = (cause: unknown): never => {
      throw invalidMessage(message, cause);
    };
    try {
      // As a handler will see it: a Date, say, arrives as a string.
      const checked = validate(schema, this.parts.codecs.decode(message, JSON_TYPE), validationError);
      return checked instanceof Promise ? checked.catch(refuse) : undefined;
    } catch (cause) {
      return refuse(cause);
    }
  }

  private send(composed: Composed, release: () => void): Promise<void> {
    if (this.parts.middleware.length === 0) return this.finish(composed, release);
    return runMiddleware(this.parts, composed.message, this.limitsNow(composed), () =>
      this.finish(composed, release),
    );
  }

  private finish(composed: Composed, release: () => void): Promise<void> {
    const { plan, message, delay } = composed;
    const parcel = checkAndRoute(plan, message, delay);
    const limits = this.limitsNow(composed);
    // No timer can interrupt a step that blocks the event loop.
    if (timeLeft(limits) === 0)
      throw notSent(message, `its codec, schema and middleware took all of its ${limits.timeout} ms`);
    return this.lastStep(parcel, limits, message, delay, release);
  }

  private limitsNow({ limits: { timeout, signal }, startedAt }: Composed): CallLimits {
    return { timeout, signal, spent: Math.floor(this.parts.clock.monotonic() - startedAt) };
  }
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
  return new TypeError(`as it would arrive, the payload does not fit its contract (${details.join('; ')})`);
}

export function checkAndRoute(plan: Plan, message: OutgoingMessage, delay: number): PreparedMessage {
  let bytes: number;
  try {
    bytes = checkOutgoingMessage(message, plan.settings.limits.messageBytes);
    if (delay > 0) checkForDelay(message);
  } catch (cause) {
    throw invalidMessage(message, cause);
  }
  if (delay === 0) return { message, bytes, isFromApp: true };
  // The ladder reaches its target by a binding, to which the broker does not apply this rule.
  if (plan.settings.exchanges.some(({ name, internal }) => internal && name === message.exchange)) {
    throw new RabbitError(
      'REFUSED',
      `The message to ${describeAddress(message)} cannot be delayed: the exchange is internal. Publish to one that it is bound to.`,
    );
  }
  const target: Target =
    message.exchange === ''
      ? { kind: 'queue', name: message.routingKey }
      : { kind: 'exchange', name: message.exchange };
  return { ...plan.ladder.route(message, target, delay), bytes, isFromApp: true };
}

function failed(cause: unknown): BatchResult {
  const error =
    cause instanceof RabbitError ? cause : new RabbitError('INVALID_MESSAGE', errorMessage(cause), { cause });
  return { status: 'failed', error };
}

function shorten(name: unknown): string {
  return String(name).slice(0, 255);
}
