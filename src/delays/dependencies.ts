import { ignore, unlessAborted } from '../util/async.js';
import type { Clock } from '../util/clock.js';
import { withDeadlineSignal } from '../util/deadline.js';
import { RabbitError } from '../util/errors.js';
import { existenceCheck, type Target } from '../topology/declaration.js';
import type { Plan } from '../topology/plan.js';
import type { Transport } from '../transport/transport.js';

/** A condition on the broker, such as a policy or a full queue, that affects delayed messages or retries. */
export interface DelayProblem {
  /** `down`: this app's messages can be lost or arrive early. `degraded`: messages are safe, but need attention. */
  readonly state: 'down' | 'degraded';
  /** A description of the cause, and how to fix it. */
  readonly reason: string;
}

/** What the background tasks for delays need from the running app. */
export interface DelayDependencies {
  readonly transport: Transport;
  readonly plan: () => Plan;
  /** Aborts when the app starts to shut down. */
  readonly stopSignal: AbortSignal;
  readonly warn: (reason: string) => void;
  /** Records a problem under a key, and logs a warning if it is new. Omit `problem` to clear the key. */
  readonly setProblem: (key: string, problem?: DelayProblem) => void;
}

export function isNotFound(error: unknown): boolean {
  return error instanceof RabbitError && error.message.includes('NOT_FOUND');
}

/** Waits until `work` settles or `timeout` ms have passed, and never rejects. The work is not cancelled. */
export async function waitAtMost(clock: Clock, timeout: number, work: Promise<unknown>): Promise<void> {
  await withDeadlineSignal(clock, timeout, (signal) => unlessAborted(work, signal)).catch(ignore);
}

/** Checks for a queue or exchange, and rejects on any other error. The check resets a classic queue's expiry. */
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
  return `To exempt the delay queues from policies, run: ${command} (this does not override an operator policy)`;
}
