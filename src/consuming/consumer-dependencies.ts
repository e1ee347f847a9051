import type { Codecs } from '../message/codecs.js';
import type { HeaderPropagation } from '../message/header-propagation.js';
import { inCleanAsyncContext } from '../util/async-context.js';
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
  /** Present if the configuration has `propagate`. */
  readonly propagation?: HeaderPropagation;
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

type EventSubject = Pick<IncomingMessage, 'queue' | 'asyncContext'> &
  Partial<Pick<IncomingMessage, 'delivery'>>;

/**
 * Reports an event about a message inside the async context that its middleware set up, so that a logger adds that
 * message's request id or tenant. A message that reached no middleware has only its propagated headers.
 */
export function reportFor(deps: ConsumerDependencies, subject: EventSubject, event: ConsumerEvent): void {
  const { asyncContext, delivery } = subject;
  const report = (): void => deps.report(event);
  if (asyncContext) return asyncContext.runInAsyncScope(report);
  inCleanAsyncContext(() =>
    delivery && deps.propagation ? deps.propagation.whileHandling([delivery.properties], report) : report(),
  );
}

export function reportWarning(deps: ConsumerDependencies, subject: EventSubject, reason: string): void {
  reportFor(deps, subject, { type: 'consumer.warning', queue: subject.queue.key, reason });
}
