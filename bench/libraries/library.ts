import type { Payload } from '../load.js';

export const PREFETCH = 250;

/** The message pattern for Nest's own transport, which wraps each payload as `{ pattern, data }`. */
export const NEST_PATTERN = 'job';

export interface Setup {
  readonly url: string;
  /** The name of a durable queue that has already been declared. */
  readonly queue: string;
  readonly type: 'classic' | 'quorum';
  /** Whether to set TCP_NODELAY. If false, the competing library keeps its default socket options. */
  readonly noDelay: boolean;
}

export type Send = (payload: Payload) => Promise<unknown>;

/** An adapter for one benchmarked library, which uses it the way its own documentation shows. */
export interface Library {
  /** Returns a function that publishes a persistent message and resolves on the broker's confirm. */
  publisher(setup: Setup): Promise<Send>;
  /** Starts a consumer that passes each decoded payload to `handle` and then acknowledges the message. */
  consumer(setup: Setup, handle: (payload: Payload) => void): Promise<unknown>;
  /** Starts an RPC echo server, and returns a function that sends it a non-persistent request. */
  caller(setup: Setup): Promise<Send>;
}

export function queueOptions({ type }: Pick<Setup, 'type'>): {
  durable: true;
  arguments: Record<string, string>;
} {
  return { durable: true, arguments: { 'x-queue-type': type } };
}
