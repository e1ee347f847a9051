import type { Arguments } from '../../config/settings.js';
import type { Plan } from '../../topology/plan.js';
import { CANARY_NAME_MARKER } from './canary-topology.js';
import { rabbitmqctl } from './check-result.js';

/** A policy that takes queues away from a harmful one, since only the one with the highest priority applies. */
export interface OverridePolicy {
  readonly name: string;
  readonly pattern: string;
  readonly applyTo: 'all' | 'queues';
  readonly definition: Arguments;
}

/** A policy needs at least one key. This one suits classic and quorum queues, and drops nothing. */
const NEUTRAL_DEFINITION: Arguments = { overflow: 'reject-publish' };

/** As a length, no queue reaches it. */
export const UNLIMITED: number = Number.MAX_SAFE_INTEGER;

/** Over AMQP the other policies' priorities are unknown. */
const HIGH_PRIORITY = 1000;

export function ladderOverride({ ladder, settings }: Plan): OverridePolicy {
  const { name, pattern, definition } = ladder.objects.shieldPolicy(vhostOf(settings));
  return { name, pattern, applyTo: 'all', definition };
}

/** It covers the canaries' copies of these queues too. `kept` is what the harmful policy should go on doing to these queues. */
export function queueOverride(names: readonly string[], kept: Arguments = {}): OverridePolicy {
  const pattern = `^(${[...new Set(names)].map(escapePattern).join('|')})($|${escapePattern(CANARY_NAME_MARKER)})`;
  return {
    name: `shield-${names[0]}`,
    pattern,
    applyTo: 'queues',
    definition: { ...kept, ...NEUTRAL_DEFINITION },
  };
}

export function setPolicyCommand(
  { settings }: Plan,
  { name, pattern, applyTo, definition }: OverridePolicy,
  { priority = HIGH_PRIORITY, isOperator = false }: { priority?: number; isOperator?: boolean } = {},
): string {
  // Older brokers take no `overflow` in an operator policy.
  const keys = isOperator ? { 'max-length': UNLIMITED } : definition;
  return rabbitmqctl(
    isOperator ? 'set_operator_policy' : 'set_policy',
    vhostOf(settings),
    '--apply-to',
    isOperator ? 'queues' : applyTo,
    '--priority',
    priority,
    name,
    pattern,
    JSON.stringify(keys),
  );
}

export function vhostOf({ connection }: Plan['settings']): string {
  return connection.nodes[0]?.vhost ?? '/';
}

/** A terminal would show a control character as an escape that the broker does not read, so those go by their bytes. */
function escapePattern(name: string): string {
  return name
    .replace(/[\\^$.*+?()[\]{}|]/g, String.raw`\$&`)
    .replace(/[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu, (character) =>
      Buffer.from(character)
        .toString('hex')
        .replace(/../g, String.raw`\x$&`),
    );
}
