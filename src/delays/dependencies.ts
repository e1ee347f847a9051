import { RabbitError } from '../util/errors.js';
import { existenceCheck, type Target } from '../topology/declaration.js';
import type { Plan } from '../topology/plan.js';
import type { Transport } from '../transport/transport.js';

/** Something on the broker that harms delayed messages or retries. */
export interface DelayProblem {
  /** `down`: this app's messages can be lost or come early. `degraded`: messages are safe, but need attention. */
  readonly state: 'down' | 'degraded';
  /** The cause and the fix. */
  readonly reason: string;
}

/** What the background work of this folder needs. */
export interface DelayDependencies {
  readonly transport: Transport;
  readonly plan: () => Plan;
  /** Fires when the app begins to close. */
  readonly stopSignal: AbortSignal;
  readonly warn: (reason: string) => void;
  /** Notes a problem under a key, and warns when it is new. Without a problem, it clears the key. */
  readonly setProblem: (key: string, problem?: DelayProblem) => void;
}

export function isNotFound(error: unknown): boolean {
  return error instanceof RabbitError && error.message.includes('NOT_FOUND');
}

export function hasCode(error: unknown, code: RabbitError['code']): boolean {
  return error instanceof RabbitError && error.code === code;
}

/** Rejects if the broker does not say. Asking about a classic queue counts as using it. */
export function exists({ transport, stopSignal }: DelayDependencies, target: Target): Promise<boolean> {
  return transport.declare([existenceCheck(target)], stopSignal).then(
    () => true,
    (error: unknown) => (isNotFound(error) ? false : Promise.reject(error)),
  );
}

export function ladderExists(deps: DelayDependencies): Promise<boolean> {
  return exists(deps, { kind: 'exchange', name: deps.plan().ladder.objects.name('deliver') });
}

export function shieldAdvice({ plan }: DelayDependencies): string {
  const { ladder, settings } = plan();
  const { command } = ladder.objects.shieldPolicy(settings.connection.nodes[0]?.vhost ?? '/');
  return `Keep policies off the delay queues with: ${command} (an operator policy has to be changed by its owner)`;
}
