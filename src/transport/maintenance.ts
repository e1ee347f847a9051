import type {
  BindingDeclaration,
  ExchangeDeclaration,
  QueueDeclaration,
  Target,
} from '../topology/declaration.js';

/** A setting or argument that differs from the broker's, under RabbitMQ's name for it. Undefined means not set. */
export interface Difference {
  readonly setting: string;
  readonly wanted: unknown;
  readonly found: unknown;
}

/** Replaces a value that RabbitMQ truncated from its error text, as happens with long queue or exchange names. */
export const TRUNCATED_VALUE = '(another value)';

/** Runs a broker call with a timeout. `operation` describes the call in the timeout error. */
export type WithTimeout = <T>(operation: string, work: (signal: AbortSignal) => Promise<T>) => Promise<T>;

/** Questions about the broker's topology, which change nothing. */
export type BrokerProbe = Pick<Maintenance, 'exists' | 'differences'>;

/** The broker operations for comparing, locking and migrating queues. */
export interface Maintenance {
  exists(target: Target): Promise<boolean>;

  /** Lists the settings in which an existing queue or exchange differs from this declaration. */
  differences(declaration: ExchangeDeclaration | QueueDeclaration): Promise<Difference[]>;

  /** Takes a lock that is held until the connection closes. Resolves to false if another connection holds it. */
  lock(name: string): Promise<boolean>;

  /** Removes a binding, if there is one. */
  unbind(binding: BindingDeclaration): Promise<void>;

  /** Resolves to the number of ready messages deleted with the queue, or to 0 if the queue did not exist. */
  deleteQueue(name: string): Promise<number>;

  deleteExchange(name: string): Promise<void>;
}
