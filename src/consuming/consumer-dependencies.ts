import type { Codecs } from '../message/codecs.js';
import { errorMessage } from '../util/errors.js';
import type { Plan } from '../topology/plan.js';
import type { Transport } from '../transport/transport.js';
import type { IncomingMessage } from './delivery/incoming-message.js';
import type { ConsumerEvent, MessageFailure } from './consumer-events.js';
import type { ConsumeMiddleware } from './handlers/handler.js';

/** The services that all consumers of one connection share. */
export interface ConsumerDependencies {
  readonly transport: Transport;
  readonly plan: () => Plan;
  readonly codecs: Codecs;
  readonly middleware: readonly ConsumeMiddleware[];
  /** Emits a consumer event. This function must not throw. */
  readonly report: (event: ConsumerEvent) => void;
}

export function toMessageFailure(
  { queue, delivery }: IncomingMessage,
  attempts: number,
  error: unknown,
): MessageFailure {
  return {
    queue: queue.key,
    messageId: delivery.properties.messageId,
    attempts,
    cause: errorMessage(error),
    error,
  };
}

export function reportWarning(
  deps: ConsumerDependencies,
  { queue }: Pick<IncomingMessage, 'queue'>,
  reason: string,
): void {
  deps.report({ type: 'consumer.warning', queue: queue.key, reason });
}
