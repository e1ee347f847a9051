import type { MessageContract } from '../message/contract.js';
import { aborted, RabbitError } from '../message/errors.js';
import type { ExchangeKey, QueueKey } from '../message/names.js';
import { ignore, onAbort } from '../message/waiting.js';
import type { CallLimits, Parcel } from '../transport/transport.js';
import type { CallArguments } from './publish-call.js';
import type { PublishOptions, PublishResult } from './publish-options.js';
import { Publisher, type PublisherParts } from './publisher.js';

/**
 * Collects messages for one AMQP transaction. The calls need not be awaited: each resolves once its message is
 * staged, and one that fails rolls the whole transaction back. The commit has the shortest `timeout` of the
 * messages, and ends when the `signal` of any of them fires.
 */
export interface RabbitTransaction {
  publish<Payload>(
    contract: MessageContract<Payload, unknown>,
    payload: NoInfer<Payload>,
    options?: PublishOptions,
  ): Promise<PublishResult>;
  publish(
    exchange: ExchangeKey,
    routingKey: string,
    payload: unknown,
    options?: PublishOptions,
  ): Promise<PublishResult>;
  send(queue: QueueKey, payload: unknown, options?: PublishOptions): Promise<PublishResult>;
}

/** Nothing is written until `work` has finished, so a rollback needs no broker, and cannot fail. */
export async function transact<T>(
  parts: PublisherParts,
  work: (tx: RabbitTransaction) => T | Promise<T>,
  commit: (parcels: readonly Parcel[], limits: CallLimits) => Promise<void>,
): Promise<T> {
  const parcels: Parcel[] = [];
  const staging: Promise<unknown>[] = [];
  const signals = new Set<AbortSignal>();
  let timeout = Infinity;
  const publisher = new Publisher(parts, (parcel, limits) => {
    parcels.push(parcel);
    timeout = Math.min(timeout, limits.timeout);
    if (limits.signal) signals.add(limits.signal);
    return Promise.resolve();
  });
  let open = true;

  const publish = (...args: CallArguments<PublishOptions>): Promise<PublishResult> => {
    if (!open) {
      return Promise.reject(
        new RabbitError('NOT_SENT', 'The transaction has ended. Await the work that publishes in it.'),
      );
    }
    const staged = publisher.publish(...args);
    staged.catch(ignore);
    staging.push(staged);
    return staged;
  };

  let result: T;
  try {
    result = await work({ publish, send: (queue, payload, options) => publish('', queue, payload, options) });
  } finally {
    open = false;
  }
  await Promise.all(staging);
  if (parcels.length > 0) await withAny([...signals], (signal) => commit(parcels, { timeout, signal }));
  return result;
}

/** `AbortSignal.any`, which on Node 20 leaves memory with a long-lived signal on every call. */
async function withAny(signals: AbortSignal[], work: (signal: AbortSignal) => Promise<void>): Promise<void> {
  const fired = signals.find((signal) => signal.aborted);
  if (fired) throw aborted(fired, false);
  const any = new AbortController();
  const stops = signals.map((signal) => onAbort(signal, () => any.abort(signal.reason)));
  await work(any.signal).finally(() => stops.forEach((stop) => stop()));
}
