import type { ConsumeMiddleware } from '../consuming/handlers/handler.js';
import type { HeaderPropagation } from '../message/header-propagation.js';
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

/** Makes header propagation the outermost consume middleware, so that the app's own middleware sees the headers. */
export function withPropagation(middleware: Middleware = {}, propagation?: HeaderPropagation): Middleware {
  if (!propagation) return middleware;
  const propagate: ConsumeMiddleware = (ctx, next) => propagation.whileHandling([ctx], next);
  return { ...middleware, consume: [propagate, ...(middleware.consume ?? [])] };
}
