import type { ConsumeMiddleware } from '../consuming/handlers/handler.js';
import type { PublishMiddleware } from '../publishing/publish-options.js';
import type { RabbitEvent } from './events.js';

export type Listener = (event: RabbitEvent) => unknown;

/** Middleware and event listeners for one connection. In each list, the first middleware is the outermost. */
export interface Middleware {
  readonly publish?: readonly PublishMiddleware[];
  readonly consume?: readonly ConsumeMiddleware[];
  /** Listeners for this connection's events, such as a retried or parked message. Their errors are ignored. */
  readonly events?: readonly Listener[];
}
