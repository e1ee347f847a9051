import type { Arguments } from '../config/settings.js';

export interface ExchangeDeclaration {
  readonly kind: 'exchange';
  readonly name: string;
  readonly type: string;
  readonly durable: boolean;
  readonly autoDelete: boolean;
  readonly internal: boolean;
  readonly arguments: Arguments;
}

export interface QueueDeclaration {
  readonly kind: 'queue';
  readonly name: string;
  readonly durable: boolean;
  readonly exclusive: boolean;
  readonly autoDelete: boolean;
  readonly arguments: Arguments;
}

/** A queue or an exchange, by its name on the broker. */
export interface Target {
  readonly kind: 'queue' | 'exchange';
  readonly name: string;
}

export interface BindingDeclaration {
  readonly kind: 'binding';
  readonly source: string;
  readonly destination: Target;
  readonly routingKey: string;
  readonly arguments: Arguments;
}

/** Fails unless the target exists. It changes nothing. */
export interface ExistenceCheck {
  readonly kind: 'check';
  readonly target: Target;
}

/** Steps that are taken in order until one fails, which is no error. */
export interface OptionalSteps {
  readonly kind: 'optional';
  readonly steps: Topology;
}

export type Declaration =
  ExchangeDeclaration | QueueDeclaration | BindingDeclaration | ExistenceCheck | OptionalSteps;

/** Declarations in an order that works: what a binding joins comes before it. */
export type Topology = readonly Declaration[];

/** Topology that is declared when a message first needs it. Parts with the same id are the same. */
export interface LazyTopology {
  readonly id: string;
  /** Whether it looks for the queue that the message is meant for, without which that is unroutable. */
  readonly isTargetQueue?: boolean;
  build(): Topology;
}

export function existenceCheck({ kind, name }: Target): ExistenceCheck {
  return { kind: 'check', target: { kind, name } };
}

/** What a step makes, looks for or binds. */
export function targetOfStep(step: Exclude<Declaration, OptionalSteps>): Target {
  return step.kind === 'check' ? step.target : step.kind === 'binding' ? step.destination : step;
}

/** What `declare: false` leaves of a topology. AMQP has no way to check a binding. */
export function checksOnly(topology: Topology): Topology {
  return topology.flatMap((step) => {
    if (step.kind === 'exchange' || step.kind === 'queue') return [existenceCheck(step)];
    return step.kind === 'check' ? [step] : [];
  });
}

export function durableQueue(name: string, args: Arguments): QueueDeclaration {
  return { kind: 'queue', name, durable: true, exclusive: false, autoDelete: false, arguments: args };
}

/**
 * RabbitMQ 4 drops a message from a quorum queue at its 20th return, and every listing is a return. The
 * documented "no limit", -1, drops at once on 3.13.
 */
export const NO_DELIVERY_LIMIT: Arguments = { 'x-delivery-limit': 2 ** 31 - 1 };

/** Without `reject-publish`, the broker silently falls back to at most once. */
export const AT_LEAST_ONCE: Arguments = {
  'x-dead-letter-strategy': 'at-least-once',
  'x-overflow': 'reject-publish',
};
