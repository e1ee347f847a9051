import type { OutgoingMessage } from '../message/message.js';
import type { PublisherDependencies } from './prepare.js';
import type { PublishMiddleware } from './publish-options.js';

/**
 * Middleware that tells two steps apart where a message is sent only after a commit, as in a transaction or the
 * outbox. All other middleware wraps the first step alone.
 */
export interface TwoStepMiddleware extends PublishMiddleware {
  readonly deferred: {
    /** Wraps the staging of the message, in place of the middleware itself. */
    readonly create: PublishMiddleware;
    /** Watches its sending, which has begun. `next` resolves on the confirm. */
    readonly send: PublishMiddleware;
  };
}

/** The parts for a publisher that only stages messages. */
export function withStagingMiddleware(deps: PublisherDependencies): PublisherDependencies {
  return { ...deps, middleware: deps.middleware.map((wrap) => stepsOf(wrap)?.create ?? wrap) };
}

/** Runs `send`, which sends these staged messages, and shows it to the second step for each. */
export async function sendStaged(
  { middleware }: Pick<PublisherDependencies, 'middleware'>,
  messages: readonly OutgoingMessage[],
  send: () => Promise<void>,
): Promise<void> {
  const wrappers = middleware.flatMap((wrap) => stepsOf(wrap)?.send ?? []);
  if (wrappers.length === 0) return send();
  const sent = send();
  await Promise.all([
    sent,
    ...wrappers.flatMap((wrap) => messages.map((message) => wrap(message, () => sent))),
  ]);
}

function stepsOf(middleware: PublishMiddleware): TwoStepMiddleware['deferred'] | undefined {
  return (middleware as Partial<TwoStepMiddleware>).deferred;
}
