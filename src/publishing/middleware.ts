import type { OutgoingMessage } from '../message/message.js';
import { notSent } from '../transport/broker-errors.js';
import type { CallLimits } from '../transport/transport.js';
import { deferred, ignore } from '../util/async.js';
import type { Clock } from '../util/clock.js';
import { onDeadline } from '../util/deadline.js';
import { abortedError } from '../util/errors.js';
import { timeLeft } from './call-deadline.js';
import type { PublishMiddleware } from './publish-options.js';

/** Runs the publish middleware around `send`, within the call's timeout and abort signal. */
export function runMiddleware(
  { middleware, clock }: { readonly middleware: readonly PublishMiddleware[]; readonly clock: Clock },
  message: OutgoingMessage,
  limits: CallLimits,
  send: () => Promise<void>,
): Promise<void> {
  const { timeout, signal } = limits;
  if (signal?.aborted) return Promise.reject(abortedError(signal, false));
  const { promise: outcome, resolve, reject } = deferred();
  let sent: Promise<void> | undefined;
  let isOver = false;

  const cancel = onDeadline(clock, timeLeft(limits), signal, (cause) => {
    isOver = true;
    const error =
      cause === 'timeout'
        ? notSent(message, `a publish middleware did not call next() within ${timeout} ms`)
        : abortedError(signal, false);
    // If the message was already sent, use the result of that send: it has the same timeout and a more precise error.
    (sent ??= Promise.reject(error)).then(resolve, reject);
  });
  const end = (): void => {
    isOver = true;
    cancel();
  };

  const chain = runChain(middleware, message, async () => (isOver ? sent : (sent = send())));
  chain.then(end, end);
  chain.then(resolve, reject);
  return outcome;
}

/** Always waits for the real send, so middleware that skips `next` or swallows its error cannot fake a confirm. */
async function runChain(
  [wrap, ...inner]: readonly PublishMiddleware[],
  message: OutgoingMessage,
  last: () => Promise<void>,
): Promise<void> {
  if (!wrap) return last();
  let rest: Promise<void> | undefined;
  await wrap(message, () => {
    rest = runChain(inner, message, last);
    rest.catch(ignore);
    return rest;
  });
  return rest ?? Promise.reject(notSent(message, 'a publish middleware returned without calling next()'));
}
