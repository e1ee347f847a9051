import type { ConsumerEvent, ConsumerStatus } from '../consuming/consumer-events.js';
import type { DelayProblem } from '../delays/dependencies.js';
import type { PublishBufferStatus } from '../publishing/pending-call-limiter.js';
import type { ConnectionEvent, ConnectionStatus } from '../transport/connection-status.js';

interface OfConnection {
  /** The `name` given to `forRoot`, or `default`. */
  readonly connection: string;
}

/** An outbox message could not be published. Its row stays in the outbox table, and is retried. */
export interface OutboxRefusal {
  readonly type: 'outbox.refused';
  /** The `id` of the message's row in the outbox table. */
  readonly row: string;
  readonly messageId: string | undefined;
  readonly attempts: number;
  /** Milliseconds until the next attempt. */
  readonly delay: number;
  readonly reason: string;
  readonly error: unknown;
}

/** `outbox.down` and `outbox.up` report that the outbox has lost or regained access to its database. */
export type OutboxEvent =
  OutboxRefusal | { readonly type: 'outbox.down'; readonly reason: string } | { readonly type: 'outbox.up' };

/** The most recent counts of the outbox table, which all app instances share. */
export interface OutboxStatus extends OfConnection {
  /** `down` while this app instance cannot use the outbox's database. */
  readonly state: 'up' | 'down';
  readonly reason?: string;
  /** How many messages are committed to the outbox table, but not yet confirmed by the broker. */
  readonly backlog: number;
  /** How many messages in the backlog have failed to publish at least once. */
  readonly refused: number;
  /** The age of the oldest message in the backlog, in milliseconds, or 0 if the backlog is empty. */
  readonly oldestAge: number;
}

/** A saga has acknowledged a message for which it has no step: a second start, or a message that came after its end. */
export interface SagaEvent {
  readonly type: 'saga.ignored';
  /** The key of the saga's queue in the configuration, which is also the saga's name. */
  readonly queue: string;
  readonly key: string;
  readonly messageId: string;
  readonly reason: 'already-started' | 'ended';
}

/** An event from a connection, a consumer, the outbox or a saga. Later releases may add event types. */
export type RabbitEvent = (ConnectionEvent | ConsumerEvent | OutboxEvent | SagaEvent) & OfConnection;

export interface RabbitStatus {
  readonly connections: readonly (ConnectionStatus & OfConnection)[];
  readonly consumers: readonly (ConsumerStatus & OfConnection)[];
  /** One entry for each `forRoot`. `RabbitMonitor.status()` always includes it, and a health result does not. */
  readonly publishBuffers?: readonly (PublishBufferStatus & OfConnection)[];
  /** Present while a problem on the broker, such as a policy, affects delayed messages or retries. */
  readonly delays?: readonly (DelayProblem & OfConnection)[];
  /** Present in an app with `OutboxModule`. */
  readonly outbox?: OutboxStatus;
}

/** The events that features report. Their types are declared here because `RabbitEvent` includes them. */
export type FeatureEvent = OutboxEvent | SagaEvent;
export type FeatureStatus = Pick<RabbitStatus, 'outbox'>;
