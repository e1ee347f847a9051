import type { OutgoingMessage } from '../message/message.js';
import type { PublisherDependencies } from './prepare.js';
import type { PublishMiddleware } from './publish-options.js';

/**
 * Publish middleware with separate hooks for messages that are staged first and sent after a commit, as in a
 * transaction or the outbox. Ordinary middleware wraps only the staging of such a message.
 */
export interface TwoStepMiddleware extends PublishMiddleware {
  readonly deferred: {
    /** Runs instead of the middleware itself while the message is staged. */
    readonly create: PublishMiddleware;
    /** Observes the real send, which has already started. `next` resolves when the broker confirms. */
    readonly send: PublishMiddleware;
  };
}

/** Returns the dependencies to prepare staged messages with: two-step middleware is replaced by its `create` hook. */
export function withStagingMiddleware(deps: PublisherDependencies): PublisherDependencies {
  return { ...deps, middleware: deps.middleware.map((wrap) => stepsOf(wrap)?.create ?? wrap) };
}

/** Runs `send` for these staged messages, and calls the `send` hook of each two-step middleware for each message. */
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
