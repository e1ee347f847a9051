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

/** RabbitMQ or a MemoryBroker, as one run of one program has it. */
export interface Broker {
  /** Starts the name of each queue and exchange of this run. */
  readonly name: string;
  readonly url: string;
  readonly clock: Clock;
  /** How long the laws get to come true, once the faults have stopped. */
  readonly patience: number;
  readonly discards: readonly Discard[];
  /** `app` is absent for a connection that belongs to none. */
  connect(options: TransportOptions, app?: () => Runtime): MaintenanceTransport;
  /** Drops all connections of this run, and refuses new ones for `downtime`. */
  cut(downtime: number): void;
  /** How many of this run's messages the broker holds on their way to a queue, in the ladder or as dead letters. */
  inTransit(): Promise<number>;
}

/** Lends a broker to `work`. */
export type WithBroker = <T>(work: (broker: Broker) => Promise<T>) => Promise<T>;
