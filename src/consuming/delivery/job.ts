import type { IncomingMessage } from './incoming-message.js';
import type { HandlerRoute } from '../handlers/handler-router.js';

/** A delivery whose turn has come, and how far it has got. */
export interface Job {
  readonly incoming: IncomingMessage;
  /** Undefined if it has no place to keep among other messages. */
  readonly orderKey: unknown;
  readonly stopSignal: AbortSignal;
  /** Called after each attempt. */
  onAttempted: () => void;
  route: HandlerRoute;
  /** Keeps it out of other messages' batches. */
  alone: boolean;
  /** The attempts that it has used up. */
  attempts: number;
  /** When its next attempt is due, on the monotonic scale. Set once it has had to be repeated in place. */
  dueAt?: number;
  /** How often in a row its handler has requeued it in place. */
  requeues?: number;
}
