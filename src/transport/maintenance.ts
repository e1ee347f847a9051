import type {
  BindingDeclaration,
  ExchangeDeclaration,
  QueueDeclaration,
  Target,
} from '../topology/declaration.js';

/** A setting or an argument, by the broker's name for it. Undefined is "none". */
export interface Difference {
  readonly setting: string;
  readonly wanted: unknown;
  readonly found: unknown;
}

/** Stands for a value that the broker cut from its answer, as it does after a long name. */
export const TRUNCATED_VALUE = '(another value)';

/** Runs a call under a deadline. `operation` names it in the error. */
export type WithTimeout = <T>(operation: string, work: (signal: AbortSignal) => Promise<T>) => Promise<T>;

/** What the command line needs of a broker beyond a `Transport`. A running app needs none of it. */
export interface Maintenance {
  exists(target: Target): Promise<boolean>;

  /** How an object that exists differs from this declaration, in the settings that the broker compares. */
  differences(declaration: ExchangeDeclaration | QueueDeclaration): Promise<Difference[]>;

  /** Takes a lock that lasts as long as the connection. Resolves to false if another connection has it. */
  lock(name: string): Promise<boolean>;

  /** Removes a binding to a queue, if there is one. */
  unbind(binding: BindingDeclaration): Promise<void>;

  /** Resolves to the number of ready messages that went with it, which is 0 if there was no such queue. */
  deleteQueue(name: string): Promise<number>;

  deleteExchange(name: string): Promise<void>;
}
