import type { Clock } from '../message/clock.js';
import { type Codecs, JSON_TYPE } from '../message/codecs.js';
import { type BatchResult, messageOf, RabbitError } from '../message/errors.js';
import { type Address, describeAddress, type OutgoingMessage } from '../message/message.js';
import { type Misfit, validate } from '../message/validation.js';
import { checkForWire } from '../message/wire-check.js';
import type { Target } from '../topology/declaration.js';
import { type Plan, resolveAddress } from '../topology/plan.js';
import type { CallLimits, Parcel } from '../transport/transport.js';
import { checkForDelay, compose, delayOf, limitsOf } from './compose.js';
import { throughMiddleware } from './middleware.js';
import { type Call, type CallArguments, callOf } from './publish-call.js';
import type { BatchMessage, PublishMiddleware, PublishOptions, PublishResult } from './publish-options.js';

export interface PublisherParts {
  readonly plan: () => Plan;
  readonly codecs: Codecs;
  readonly clock: Clock;
  readonly middleware: readonly PublishMiddleware[];
}

/**
 * Where a finished message goes: to the broker, into a transaction, or out as a request. The outbox keeps
 * `message` and `delay`, of which the parcel was made, and packs them again with what is left of the delay.
 */
export type LastStep = (
  parcel: Parcel,
  limits: CallLimits,
  message: OutgoingMessage,
  delay: number,
) => Promise<void>;

/** Takes a payload to its last step: encodes it, runs middleware, checks it, and picks the direct or delayed route. */
export class Publisher {
  constructor(
    private readonly parts: PublisherParts,
    private readonly lastStep: LastStep,
  ) {}

  publish(...args: CallArguments<PublishOptions>): Promise<PublishResult> {
    return this.perform(callOf(args));
  }

  async perform(call: Call<PublishOptions>): Promise<PublishResult> {
    const { exchange, routingKey, payload, options, schema } = call;
    const { clock, codecs, middleware } = this.parts;
    const plan = this.parts.plan();
    const address = resolveAddress(plan, exchange, routingKey);
    let message: OutgoingMessage, delay: number, limits: CallLimits;
    try {
      const now = clock.now();
      message = compose(address, payload, options, codecs, now);
      delay = delayOf(options, now);
      limits = limitsOf(options, plan.settings.publish.timeout);
      // As a handler will see it: a Date, say, arrives as a string.
      const checked = schema && validate(schema, codecs.decode(message, JSON_TYPE), misfitError);
      if (checked instanceof Promise) await checked;
    } catch (cause) {
      throw invalidMessage(address, cause);
    }

    const send = (left: CallLimits): Promise<void> =>
      this.lastStep(pack(plan, message, delay), left, message, delay);
    const sent =
      middleware.length === 0 ? send(limits) : throughMiddleware(this.parts, message, limits, send);
    // An `await` would keep the payload alive beside its bytes, where no bound counts it.
    return sent.then(() => ({ messageId: message.properties.messageId ?? '' }));
  }

  async publishBatch(messages: readonly BatchMessage[]): Promise<PublishResult[]> {
    if (!Array.isArray(messages as unknown)) {
      throw new RabbitError(
        'INVALID_MESSAGE',
        'A batch must be an array of { exchange, routingKey, payload }.',
      );
    }
    const outcomes = await Promise.allSettled(
      messages.map(async (message) =>
        this.publish(message.exchange, message.routingKey, message.payload, message),
      ),
    );
    const confirmed = outcomes.flatMap((outcome) => (outcome.status === 'fulfilled' ? [outcome.value] : []));
    if (confirmed.length === messages.length) return confirmed;

    const results = outcomes.map(toBatchResult);
    const first = results.find((result) => result.status === 'failed');
    throw new RabbitError(
      'BATCH_FAILED',
      `${messages.length - confirmed.length} of ${messages.length} messages failed; see results. The first: ${first?.error.message}`,
      { results },
    );
  }
}

export function invalidMessage(address: Address, cause: unknown): RabbitError {
  const to = describeAddress({
    exchange: shorten(address.exchange),
    routingKey: shorten(address.routingKey),
  });
  return new RabbitError('INVALID_MESSAGE', `The message to ${to} cannot be sent: ${messageOf(cause)}.`, {
    cause,
  });
}

function misfitError({ details }: Misfit): Error {
  return new TypeError(`as it would arrive, the payload does not fit its contract (${details.join('; ')})`);
}

export function pack(plan: Plan, message: OutgoingMessage, delay: number): Parcel {
  let bytes: number;
  try {
    bytes = checkForWire(message, plan.settings.limits.messageBytes);
    if (delay > 0) checkForDelay(message);
  } catch (cause) {
    throw invalidMessage(message, cause);
  }
  if (delay === 0) return { message, bytes };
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
  return { ...plan.ladder.route(message, target, delay), bytes };
}

function toBatchResult(outcome: PromiseSettledResult<PublishResult>): BatchResult {
  if (outcome.status === 'fulfilled') return { status: 'confirmed', ...outcome.value };
  const cause: unknown = outcome.reason;
  const error =
    cause instanceof RabbitError ? cause : new RabbitError('INVALID_MESSAGE', messageOf(cause), { cause });
  return { status: 'failed', error };
}

function shorten(name: unknown): string {
  return String(name).slice(0, 255);
}
