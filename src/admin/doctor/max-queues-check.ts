import type { Arguments } from '../../config/settings.js';
import type { Plan } from '../../topology/plan.js';
import { type CheckResult, finding, ok, rabbitmqctl } from './check-result.js';
import { vhostOf } from './override-policy.js';

export interface QueueUsage {
  readonly limit: number;
  readonly used: number;
  /** All of the vhost's limits, if known. The suggested `set_vhost_limits` command must repeat them to keep them. */
  readonly limits?: Arguments;
}

/** `missing` is the number of queues that the configuration needs but that do not exist on the broker yet. */
export function checkQueueLimit(plan: Plan, usage: QueueUsage, missing: number): CheckResult {
  const { limit, used, limits } = usage;
  const facts = `The vhost allows ${limit} queues and has ${used}. This file needs ${missing} more`;
  if (missing === 0 || used + missing <= limit) return ok('max-queues', `${facts}.`);
  const coarser = plan.settings.delays.precision < 1000 ? ', or set delays.precision: 1s to need fewer' : '';
  const raised = JSON.stringify({ ...limits, 'max-queues': used + missing });
  return finding(
    'max-queues',
    `${facts}, so an app can fail to start, delay, retry or park.`,
    `Raise max-queues to ${used + missing} or more${coarser}.`,
    limits && rabbitmqctl('set_vhost_limits', vhostOf(plan), raised),
  );
}

/** Extracts the vhost's `max-queues` from the error that RabbitMQ returns when a new queue would exceed it. */
export function parseQueueLimit(refusal: string): number | undefined {
  const limit = /queue limit in vhost .*\((\d+)\) is reached/s.exec(refusal)?.[1];
  return limit === undefined ? undefined : Number(limit);
}
