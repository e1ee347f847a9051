import type { ConsumerEvent, ConsumerStatus } from '../consuming/consumer-events.js';
import type { DelayProblem } from '../delays/dependencies.js';
import type { ConnectionEvent, ConnectionStatus } from '../transport/connection-status.js';

interface OfConnection {
  /** The `name` given to `forRoot`, or `default`. */
  readonly connection: string;
}

/** A message of the outbox that could not be published. It stays in the table, and is tried again. */
export interface OutboxRefusal {
  readonly type: 'outbox.refused';
  /** The `id` of its row. */
  readonly row: string;
  readonly messageId: string | undefined;
  readonly attempts: number;
  /** Milliseconds until the next attempt. */
  readonly delay: number;
  readonly reason: string;
  readonly error: unknown;
}

/** `outbox.down` and `outbox.up` are about the database. */
export type OutboxEvent =
  OutboxRefusal | { readonly type: 'outbox.down'; readonly reason: string } | { readonly type: 'outbox.up' };

/** The outbox's table, which all instances share, as it was last counted. */
export interface OutboxStatus extends OfConnection {
  /** Down while this instance cannot use the database. */
  readonly state: 'up' | 'down';
  readonly reason?: string;
  /** Messages that are committed, and not yet confirmed by the broker. */
  readonly backlog: number;
  /** Those of the backlog that have failed at least once. */
  readonly refused: number;
  /** Milliseconds since the oldest of the backlog was written, or 0. */
  readonly oldestAge: number;
}

/** Something that happened. Later releases may add types. */
export type RabbitEvent = (ConnectionEvent | ConsumerEvent | OutboxEvent) & OfConnection;

export interface RabbitStatus {
  readonly connections: readonly (ConnectionStatus & OfConnection)[];
  readonly consumers: readonly (ConsumerStatus & OfConnection)[];
  /** Present while something on the broker harms delayed messages or retries. */
  readonly delays?: readonly (DelayProblem & OfConnection)[];
  /** Present in an app with `OutboxModule`. */
  readonly outbox?: OutboxStatus;
}

/** The events that features report. Their types are declared here because `RabbitEvent` includes them. */
export type FeatureEvent = OutboxEvent;
export type FeatureStatus = Pick<RabbitStatus, 'outbox'>;
