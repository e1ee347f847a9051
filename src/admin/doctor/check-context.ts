import type { Plan } from '../../topology/plan.js';
import type { Inspector, ServerInfo } from '../../transport/inspector.js';
import type { BrokerAccess } from '../admin-client.js';
import type { BrokerState } from '../drift/broker-state.js';
import type { PolicyMatcher } from '../policy-matcher.js';
import type { Inventory } from '../vhost-inventory.js';
import type { AppQueue } from './app-queues.js';

export interface CheckInput extends BrokerAccess {
  /** The plan as `warren apply` compiles it, ignoring a top-level `declare: false`. */
  readonly plan: Plan;
  /** The plan as the apps compile it, respecting a top-level `declare: false`. */
  readonly appPlan: Plan;
  /** The longest `delay` that the apps publish with, or 0 if that is not known. */
  readonly maxDelay: number;
  readonly inspector: Inspector;
}

/** What `warren doctor` knows about the configuration and the broker. Each check takes what it needs from it. */
export interface CheckContext extends CheckInput {
  readonly server: ServerInfo;
  readonly queues: readonly AppQueue[];
  readonly matcher: PolicyMatcher;
  readonly brokerState: BrokerState;
  readonly inventory: Inventory | undefined;
}
