import type { ConsumerEvent, ConsumerStatus } from '../consuming/consumer-events.js';
import type { ConnectionEvent, ConnectionStatus } from '../transport/connection-status.js';

interface OfConnection {
  /** The `name` given to `forRoot`, or `default`. */
  readonly connection: string;
}

/** Something that happened. Later releases may add types. */
export type RabbitEvent = (ConnectionEvent | ConsumerEvent) & OfConnection;

export interface RabbitStatus {
  readonly connections: readonly (ConnectionStatus & OfConnection)[];
  readonly consumers: readonly (ConsumerStatus & OfConnection)[];
}
