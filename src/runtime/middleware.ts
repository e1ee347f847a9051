import type { ConsumeMiddleware } from '../consuming/handlers/handler.js';
import type { PublishMiddleware } from '../publishing/publish-options.js';
import type { RabbitEvent } from './events.js';

export type Listener = (event: RabbitEvent) => unknown;

/** In each list, the first is the outermost. */
export interface Middleware {
  readonly publish?: readonly PublishMiddleware[];
  readonly consume?: readonly ConsumeMiddleware[];
  /** Told of each event of this connection, such as a retry or a park. What one throws or rejects with is ignored. */
  readonly events?: readonly Listener[];
}
