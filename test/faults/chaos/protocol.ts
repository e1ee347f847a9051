// What a run and its processes say to each other, as lines of JSON.

export const KINDS = ['plain', 'delayed', 'failing once', 'failing always', 'rpc'] as const;

/** The keys of the queues that take all but requests. */
export const QUEUES = ['first', 'second'] as const;

export const RETRY_DELAYS = [200, 1100];

/** One message for a producer to send. It is also the payload. */
export interface Order {
  id: number;
  kind: (typeof KINDS)[number];
  queue: (typeof QUEUES)[number] | 'requests';
  /** Otherwise it goes straight to its queue. */
  viaExchange: boolean;
  delay: number;
  /** How long its handler works. */
  work: number;
  timeout: number;
}

export type Note =
  | { type: 'ready' | 'blocked' }
  | { type: 'sent'; order: Order }
  /** The outcome is `confirmed`, which for a request means rightly answered, or the code of the error. */
  | { type: 'settled'; id: number; outcome: string }
  | { type: 'arrived'; id: number; attempt: number; queue: string; messageId?: string }
  | { type: 'handled' | 'failed'; id: number; attempt: number };

/** `by` names a process, and `at` is the machine's clock. An exit is expected if the run caused it. */
export type Entry = (Note | { type: 'exited'; expected: boolean; output: string }) & {
  by: string;
  at: number;
};

export type Role = 'producer' | 'consumer' | 'consumer that acks first';

export const messageIdOf = (id: number) => `order-${id}`;
