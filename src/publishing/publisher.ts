import type { Clock } from '../message/clock.js';
import type { Codecs } from '../message/codecs.js';
import { type BatchResult, messageOf, RabbitError } from '../message/errors.js';
import { describeAddress, type OutgoingMessage } from '../message/message.js';
import { checkForWire } from '../message/wire-check.js';
import type { Target } from '../topology/declaration.js';
import type { Plan } from '../topology/plan.js';
import type { CallLimits, Parcel } from '../transport/transport.js';
import { type Address, compose, delayOf, timeoutOf } from './compose.js';
import type { BatchMessage, PublishMiddleware, PublishOptions, PublishResult } from './publish-options.js';

export interface PublisherParts {
  readonly plan: () => Plan;
  readonly codecs: Codecs;
  readonly clock: Clock;
  readonly middleware: readonly PublishMiddleware[];
}

/** Where a finished message goes: to the broker, into a transaction, or out as a request. */
export type LastStep = (parcel: Parcel, limits: CallLimits) => Promise<void>;

/** Takes a payload to its last step: encodes it, runs middleware, checks it, and picks the direct or delayed route. */
export class Publisher {
  constructor(
    private readonly parts: PublisherParts,
    private readonly lastStep: LastStep,
  ) {}

  async publish(
    exchange: string,
    routingKey: string,
    payload: unknown,
    options: PublishOptions = {},
  ): Promise<PublishResult> {
    const { clock, codecs, middleware } = this.parts;
    const plan = this.parts.plan();
    const address = resolve(plan, exchange, routingKey);
    let message: OutgoingMessage, delay: number, limits: CallLimits;
    try {
      const now = clock.now();
      message = compose(address, payload, options, codecs, now);
      delay = delayOf(options, now);
      limits = { timeout: timeoutOf(options.timeout, plan.settings.publish.timeout), signal: options.signal };
    } catch (cause) {
      throw invalidMessage(address, cause);
    }

    const through = (index: number): Promise<void> => {
      const wrap = middleware[index];
      return wrap
        ? wrap(message, async () => through(index + 1))
        : this.lastStep(pack(plan, message, delay), limits);
    };
    await through(0);
    return { messageId: message.properties.messageId ?? '' };
  }

  async publishBatch(messages: readonly BatchMessage[]): Promise<PublishResult[]> {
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

/** Keys become names. What the configuration does not know is taken to be a name already. */
function resolve(plan: Plan, exchange: string, routingKey: string): Address {
  if (exchange === '') return { exchange, routingKey: plan.queues.get(routingKey)?.name ?? routingKey };
  return { exchange: plan.exchanges.get(exchange)?.name ?? exchange, routingKey };
}

function pack(plan: Plan, message: OutgoingMessage, delay: number): Parcel {
  let bytes: number;
  try {
    bytes = checkForWire(message, plan.settings.limits.messageBytes);
  } catch (cause) {
    throw invalidMessage(message, cause);
  }
  if (delay === 0) return { message, bytes };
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
