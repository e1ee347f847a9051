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

/** A passive declare: it fails if the queue or exchange does not exist, and changes nothing. */
export interface ExistenceCheck {
  readonly kind: 'check';
  readonly target: Target;
}

/** Declarations that run in order until one fails. The failure skips the rest and is not reported. */
export interface OptionalSteps {
  readonly kind: 'optional';
  readonly steps: Topology;
}

export type Declaration =
  ExchangeDeclaration | QueueDeclaration | BindingDeclaration | ExistenceCheck | OptionalSteps;

/** Declarations in dependency order: the exchanges and queues of a binding come before the binding. */
export type Topology = readonly Declaration[];

/** Topology that is declared only when a message first needs it. Equal ids mean equal topology. */
export interface LazyTopology {
  readonly id: string;
  /** True if this checks for the message's destination queue. If that is missing, the message is unroutable. */
  readonly isTargetQueue?: boolean;
  build(): Topology;
}

export function existenceCheck({ kind, name }: Target): ExistenceCheck {
  return { kind: 'check', target: { kind, name } };
}

/** The queue or exchange that a step declares or checks, or the destination of a binding. */
export function targetOfStep(step: Exclude<Declaration, OptionalSteps>): Target {
  return step.kind === 'check' ? step.target : step.kind === 'binding' ? step.destination : step;
}

/** Turns declarations into existence checks, for `declare: false`. Bindings are dropped: AMQP cannot check them. */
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
 * Disables a quorum queue's delivery limit. RabbitMQ 4 drops a message after 20 requeues, and listing parked messages
 * requeues them. The documented "no limit" value, -1, makes RabbitMQ 3.13 drop them immediately.
 */
export const NO_DELIVERY_LIMIT: Arguments = { 'x-delivery-limit': 2 ** 31 - 1 };

/** At-least-once dead-lettering. Without `reject-publish`, RabbitMQ silently falls back to at-most-once. */
export const AT_LEAST_ONCE: Arguments = {
  'x-dead-letter-strategy': 'at-least-once',
  'x-overflow': 'reject-publish',
};
