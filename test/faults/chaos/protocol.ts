// The JSON lines that the chaos run and its child processes exchange.

export const KINDS = ['plain', 'delayed', 'failing once', 'failing always', 'rpc'] as const;

/** The keys of the queues for all messages except RPC requests. */
export const QUEUES = ['first', 'second'] as const;

export const RETRY_DELAYS = [200, 1100];

/** One message for a producer to send. It is also the payload. */
export interface TestMessage {
  id: number;
  kind: (typeof KINDS)[number];
  queue: (typeof QUEUES)[number] | 'requests';
  /** Whether the message is published to an exchange. Otherwise it is sent directly to its queue. */
  viaExchange: boolean;
  delay: number;
  /** How many milliseconds the message's handler takes. */
  work: number;
  timeout: number;
}

export type Report =
  | { type: 'ready' | 'blocked' }
  | { type: 'sent'; message: TestMessage }
  /** The outcome is `confirmed` or an error code. For a request, `confirmed` means that the reply was correct. */
  | { type: 'settled'; id: number; outcome: string }
  | { type: 'arrived'; id: number; attempt: number; queue: string; messageId?: string }
  | { type: 'handled' | 'failed'; id: number; attempt: number };

/** A report in the ledger. `by` names the process and `at` is the time. An exit is `expected` if the run caused it. */
export type Entry = (Report | { type: 'exited'; expected: boolean; output: string }) & {
  by: string;
  at: number;
};

export type Role = 'producer' | 'consumer' | 'consumer that acks first';

export const messageIdOf = (id: number) => `order-${id}`;
