import { RabbitError } from '../message/errors.js';
import { ignore } from '../message/waiting.js';
import type { Parcel } from '../transport/transport.js';
import type { PublishOptions, PublishResult } from './publish-options.js';
import { Publisher, type PublisherParts } from './publisher.js';

/**
 * Collects messages for one AMQP transaction. The calls need not be awaited: each resolves once its message is
 * staged, and one that fails rolls the whole transaction back.
 */
export interface RabbitTransaction {
  publish(
    exchange: string,
    routingKey: string,
    payload: unknown,
    options?: PublishOptions,
  ): Promise<PublishResult>;
  send(queue: string, payload: unknown, options?: PublishOptions): Promise<PublishResult>;
}

/** Nothing is written until `work` has finished, so a rollback needs no broker, and cannot fail. */
export async function transact<T>(
  parts: PublisherParts,
  work: (tx: RabbitTransaction) => T | Promise<T>,
  commit: (parcels: readonly Parcel[]) => Promise<void>,
): Promise<T> {
  const parcels: Parcel[] = [];
  const staging: Promise<unknown>[] = [];
  const publisher = new Publisher(parts, (parcel) => Promise.resolve(void parcels.push(parcel)));
  let open = true;

  const publish: RabbitTransaction['publish'] = (...args) => {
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
  await commit(parcels);
  return result;
}
