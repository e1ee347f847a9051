import { ignore } from '../../util/async.js';
import type { HandlerRoute } from '../handlers/handler-router.js';
import type { IncomingMessage } from './incoming-message.js';

/** A message that has been matched to a handler, with the state that changes while it is being consumed. */
export interface Job {
  readonly incoming: IncomingMessage;
  route: HandlerRoute;
  /** Messages with the same order key run one at a time. Undefined if this message needs no ordering. */
  orderKey: unknown;
  /** The payload as it was decoded for `orderBy`. The first attempt takes it, and later ones decode afresh. */
  decoded: { readonly payload: unknown } | undefined;
  /** True if the message must not share a batch, because it may have caused a crash or a failed batch. */
  alone: boolean;
  /** How many attempts the message has used so far. */
  attempts: number;
  /** Called after each attempt and when the job ends, so that the next crash suspect can run. */
  onAttempted: () => void;
  /** The monotonic time at which the next attempt is due. Set only while the message is retried in place. */
  dueAt?: number;
  /** How many times in a row the handler has called `ctx.requeue()` on a message that is retried in place. */
  requeues?: number;
}

export function createJob(incoming: IncomingMessage, route: HandlerRoute): Job {
  const { attempts } = incoming;
  return {
    incoming,
    route,
    attempts,
    orderKey: undefined,
    decoded: undefined,
    alone: false,
    onAttempted: ignore,
  };
}
