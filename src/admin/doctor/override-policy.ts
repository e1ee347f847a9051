import type { Arguments } from '../../config/settings.js';
import type { Plan } from '../../topology/plan.js';
import { CANARY_NAME_MARKER } from './canary-topology.js';
import { rabbitmqctl } from './check-result.js';

/** A policy that protects queues from a harmful one: RabbitMQ only applies the match with the highest priority. */
export interface OverridePolicy {
  readonly name: string;
  readonly pattern: string;
  readonly applyTo: 'all' | 'queues';
  readonly definition: Arguments;
}

/** A policy must set at least one key. This one is valid for classic and quorum queues, and never drops messages. */
const NEUTRAL_DEFINITION: Arguments = { overflow: 'reject-publish' };

/** A `max-length` so large that no queue can reach it. */
export const UNLIMITED: number = Number.MAX_SAFE_INTEGER;

/** The priority to suggest when the priorities of existing policies are unknown, as without the management API. */
const HIGH_PRIORITY = 1000;

export function ladderOverride(plan: Plan): OverridePolicy {
  const { name, pattern, definition } = plan.ladder.objects.shieldPolicy(vhostOf(plan));
  return { name, pattern, applyTo: 'all', definition };
}

/** Builds an override for these queues and their canary copies. `kept` has the old policy's keys that should remain. */
export function queueOverride(names: readonly string[], kept: Arguments = {}): OverridePolicy {
  const pattern = `^(${[...new Set(names)].map(escapePattern).join('|')})($|${escapePattern(CANARY_NAME_MARKER)})`;
  const definition = { ...kept, ...NEUTRAL_DEFINITION };
  return { name: `shield-${names[0]}`, pattern, applyTo: 'queues', definition };
}

export function setPolicyCommand(
  plan: Plan,
  { name, pattern, applyTo, definition }: OverridePolicy,
  { priority = HIGH_PRIORITY, isOperator = false }: { priority?: number; isOperator?: boolean } = {},
): string {
  // Older RabbitMQ versions reject `overflow` in an operator policy, so set an unreachable `max-length` instead.
  const keys = isOperator ? { 'max-length': UNLIMITED } : definition;
  const command = isOperator ? 'set_operator_policy' : 'set_policy';
  const flags = ['--apply-to', isOperator ? 'queues' : applyTo, '--priority', priority];
  return rabbitmqctl(command, vhostOf(plan), ...flags, name, pattern, JSON.stringify(keys));
}

export function vhostOf({ settings }: Plan): string {
  return settings.connection.nodes[0]?.vhost ?? '/';
}

/** Escapes a name for a policy pattern. Control characters become `\xNN`, as the CLI would print them as `\uNNNN`. */
function escapePattern(name: string): string {
  return name
    .replace(/[\\^$.*+?()[\]{}|]/g, String.raw`\$&`)
    .replace(/[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu, (character) =>
      Buffer.from(character)
        .toString('hex')
        .replace(/../g, String.raw`\x$&`),
    );
}
