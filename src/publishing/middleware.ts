import type { Clock } from '../message/clock.js';
import { aborted, RabbitError } from '../message/errors.js';
import { describeAddress, type OutgoingMessage } from '../message/message.js';
import { deferred, ignore, onAbort } from '../message/waiting.js';
import type { CallLimits } from '../transport/transport.js';
import type { PublishMiddleware } from './publish-options.js';

/** Runs `send` inside the middleware, whose own time counts toward the call's deadline. */
export async function throughMiddleware(
  { middleware, clock }: { readonly middleware: readonly PublishMiddleware[]; readonly clock: Clock },
  message: OutgoingMessage,
  { timeout, signal }: CallLimits,
  send: (limits: CallLimits) => Promise<void>,
): Promise<void> {
  if (signal?.aborted) throw aborted(signal, false);
  const startedAt = clock.monotonic();
  const { promise: outcome, resolve, reject } = deferred();
  let sent: Promise<void> | undefined;
  let isOver = false;

  // A message that has left the middleware has the same limits, and knows better what became of it.
  const stopWaiting = (error: RabbitError): void => {
    isOver = true;
    (sent ??= Promise.reject(error)).then(resolve, reject);
  };
  const cancel = clock.after(timeout, () =>
    stopWaiting(notSent(message, `did not call next() within ${timeout} ms`)),
  );
  const stopListening = onAbort(signal, () => stopWaiting(aborted(signal, false)));

  const last = async (): Promise<void> => {
    const left = Math.max(timeout - Math.floor(clock.monotonic() - startedAt), 1);
    if (!isOver) sent = send({ timeout: left, signal });
    return sent;
  };
  try {
    descend(middleware, message, last).then(resolve, reject);
    await outcome;
  } finally {
    isOver = true;
    cancel();
    stopListening();
  }
}

/** A middleware that skips `next`, forgets to await it or swallows its error cannot fake a confirm. */
async function descend(
  [wrap, ...inner]: readonly PublishMiddleware[],
  message: OutgoingMessage,
  last: () => Promise<void>,
): Promise<void> {
  if (!wrap) return last();
  let rest: Promise<void> | undefined;
  await wrap(message, () => {
    rest = descend(inner, message, last);
    rest.catch(ignore);
    return rest;
  });
  return rest ?? Promise.reject(notSent(message, 'returned without calling next()'));
}

function notSent(message: OutgoingMessage, fault: string): RabbitError {
  return new RabbitError(
    'NOT_SENT',
    `The message to ${describeAddress(message)} was not sent: a publish middleware ${fault}.`,
  );
}
