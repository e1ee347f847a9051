import type { Arguments } from '../../config/settings.js';
import type { Plan } from '../../topology/plan.js';
import { finding, ok, rabbitmqctl, type CheckResult } from './check-result.js';
import { vhostOf } from './override-policy.js';

export interface QueueUsage {
  /** The vhost's `max-queues`. */
  readonly limit: number;
  readonly used: number;
  /** All of the vhost's limits, since `set_vhost_limits` replaces them together. Unknown over AMQP. */
  readonly limits?: Arguments;
}

/** `missing` counts the queues that the file needs and the broker does not have yet. */
export function checkQueueLimit(
  plan: Plan,
  { limit, used, limits }: QueueUsage,
  missing: number,
): CheckResult {
  const facts = `The vhost allows ${limit} queues and has ${used}. This file needs ${missing} more`;
  if (missing === 0 || used + missing <= limit) return ok('max-queues', `${facts}.`);
  const coarser = plan.settings.delays.precision < 1000 ? ', or set delays.precision: 1s to need fewer' : '';
  const raised = JSON.stringify({ ...limits, 'max-queues': used + missing });
  return finding(
    'max-queues',
    `${facts}, so an app can fail to start, delay, retry or park.`,
    `Raise max-queues to ${used + missing} or more${coarser}.`,
    limits && rabbitmqctl('set_vhost_limits', vhostOf(plan.settings), raised),
  );
}

/** The limit that the broker names when it refuses a queue for it. */
export function parseQueueLimit(refusal: string): number | undefined {
  const limit = /queue limit in vhost .*\((\d+)\) is reached/s.exec(refusal)?.[1];
  return limit === undefined ? undefined : Number(limit);
}
