import type { Clock } from '../../src/util/clock.js';
import type { Runtime } from '../../src/runtime/runtime.js';
import type { WithTimeout, Maintenance } from '../../src/transport/maintenance.js';
import type { Transport, TransportOptions } from '../../src/transport/transport.js';

/** A message that a queue without a dead-letter exchange has dropped. `reason` is the one of `x-death`. */
export interface Discard {
  readonly id: string;
  readonly queue: string;
  readonly reason: string;
}

export type MaintenanceTransport = Transport & { maintenance(bounded: WithTimeout): Maintenance };

/** The broker of one run of a program: either RabbitMQ or a MemoryBroker. */
export interface Broker {
  /** The prefix of each queue and exchange name in this run. */
  readonly name: string;
  readonly url: string;
  readonly clock: Clock;
  /** How long the invariants may take to hold after the faults have stopped. */
  readonly settleTimeout: number;
  readonly discards: readonly Discard[];
  /** Opens a transport. `app` is omitted for an admin connection. */
  connect(options: TransportOptions, app?: () => Runtime): MaintenanceTransport;
  /** Drops all connections of this run, and refuses new ones for `downtime`. */
  cut(downtime: number): void;
  /** Counts this run's messages that are between queues: in the delay ladder, or being dead-lettered. */
  inTransit(): Promise<number>;
}

/** Runs `work` with a broker, and cleans up afterwards. */
export type WithBroker = <T>(work: (broker: Broker) => Promise<T>) => Promise<T>;
