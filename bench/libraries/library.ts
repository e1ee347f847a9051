import type { Payload } from '../load.js';

export const PREFETCH = 250;

/** Nest's transport finds the handler by this, in an envelope around the payload. */
export const NEST_PATTERN = 'job';

export interface Setup {
  readonly url: string;
  /** A durable queue, which exists already. */
  readonly queue: string;
  readonly type: 'classic' | 'quorum';
  /** False leaves a peer's socket on its defaults. */
  readonly noDelay: boolean;
}

export type Send = (payload: Payload) => Promise<unknown>;

/** One library, used as its own documentation shows. */
export interface Library {
  /** Sends persistent messages, and resolves at each one's confirm. */
  publisher(setup: Setup): Promise<Send>;
  /** Acks each message once `handle` has had its decoded payload. */
  consumer(setup: Setup, handle: (payload: Payload) => void): Promise<unknown>;
  /** Starts a server that echoes and acks each request, and gives a call to it, which is not persistent. */
  caller(setup: Setup): Promise<Send>;
}

export function queueOptions({ type }: Pick<Setup, 'type'>): {
  durable: true;
  arguments: Record<string, string>;
} {
  return { durable: true, arguments: { 'x-queue-type': type } };
}
