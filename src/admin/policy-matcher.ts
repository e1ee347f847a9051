import { targetId } from './drift/broker-state.js';
import type { AppliedPolicy, Policy } from './management-api.js';
import { type ExchangeOrQueue, queueTypeOf } from './vhost-inventory.js';

/** RabbitMQ ignores a whole policy for a queue if the queue's type does not support one of the policy's keys. */
const UNSUPPORTED_KEYS: Readonly<Record<string, RegExp>> = {
  classic: /^(delivery-limit|dead-letter-strategy|target-group-size|max-age|stream-.*|initial-cluster-size)$/,
  quorum: /^(max-priority|queue-mode|queue-master-locator|ha-.*|max-age|stream-.*|initial-cluster-size)$/,
  stream:
    /^(expires|message-ttl|dead-letter-.*|max-length|max-in-memory-.*|max-priority|overflow|queue-mode|delivery-limit|ha-.*|queue-master-locator|target-group-size)$/,
};

/** A setting's value on an exchange or queue, and the policy that set it. No `policy` means that an argument set it. */
export interface EffectiveSetting {
  readonly value: unknown;
  readonly policy?: Policy;
}

/** Computes how a vhost's policies affect an exchange or queue, even one that has not been declared yet. */
export class PolicyMatcher {
  private readonly patterns: ReadonlyMap<Policy, RegExp | undefined>;
  private readonly applied: ReadonlyMap<string, readonly string[]>;

  constructor(
    private readonly policies: readonly Policy[],
    applied: readonly AppliedPolicy[],
  ) {
    const byPriority = policies.toSorted((a, b) => b.priority - a.priority);
    this.patterns = new Map(byPriority.map((policy) => [policy, compilePattern(policy.pattern)]));
    this.applied = new Map(applied.map(({ target, policies: names }) => [targetId(target), names]));
  }

  /** Policies whose pattern JavaScript cannot evaluate. They only match objects that RabbitMQ says they apply to. */
  get withUnsupportedPattern(): Policy[] {
    return this.policies.filter((policy) => !this.patterns.get(policy));
  }

  /** Returns a priority above that of every existing policy of the same kind (regular or operator). */
  priorityAbove({ isOperator }: Policy): number {
    const sameKind = this.policies.filter((policy) => policy.isOperator === isOperator);
    return Math.max(...sameKind.map(({ priority }) => priority)) + 1;
  }

  /** For numbers, the lowest value wins. Otherwise an argument overrides a policy, except for quorum `overflow`. */
  effectiveSetting(object: ExchangeOrQueue, key: string): EffectiveSetting {
    const own: EffectiveSetting = { value: object.arguments[object.kind === 'queue' ? `x-${key}` : key] };
    const given = [this.matchingPolicy(object, true), this.matchingPolicy(object, false)].flatMap((policy) =>
      policy ? [{ value: policy.definition[key], policy }] : [],
    );
    const policyWins = key === 'overflow' && queueTypeOf(object) === 'quorum';
    const [first = own, ...others] = (policyWins ? [...given, own] : [own, ...given]).filter(
      // RabbitMQ treats a negative delivery limit as unlimited.
      ({ value }) => value !== undefined && !(Number(value) < 0 && key === 'delivery-limit'),
    );
    if (typeof first.value !== 'number') return first;
    return others.reduce((low, next) => (Number(next.value) < Number(low.value) ? next : low), first);
  }

  private matchingPolicy(object: ExchangeOrQueue, isOperator: boolean): Policy | undefined {
    const named = this.applied.get(targetId(object)) ?? [];
    const matching = [...this.patterns].flatMap(([policy, pattern]) => {
      const matches = pattern ? pattern.test(toByteString(object.name)) : named.includes(policy.name);
      return matches && policy.isOperator === isOperator && appliesTo(policy, object) ? [policy] : [];
    });
    // RabbitMQ's choice among policies of equal priority is unpredictable, so prefer the one that it reports.
    const tied = matching.filter(({ priority }) => priority === matching[0]?.priority);
    return tied.find(({ name }) => named.includes(name)) ?? tied[0];
  }
}

function appliesTo({ applyTo, definition }: Policy, object: ExchangeOrQueue): boolean {
  if (object.kind === 'exchange') return applyTo === 'all' || applyTo === 'exchanges';
  const type = queueTypeOf(object);
  return (
    ['all', 'queues', type === 'stream' ? 'streams' : `${type}_queues`].includes(applyTo) &&
    !Object.keys(definition).some((key) => UNSUPPORTED_KEYS[type]?.test(key))
  );
}

/** Policy patterns are PCRE. Returns undefined for syntax that JavaScript rejects or would silently misinterpret. */
function compilePattern(pattern: string): RegExp | undefined {
  if (/\\[AzZQhHRKGpP]|\[:\^?\w+:\]/.test(pattern)) return undefined;
  const ignoresCase = pattern.startsWith('(?i)');
  try {
    return new RegExp(toByteString(ignoresCase ? pattern.slice(4) : pattern), ignoresCase ? 'i' : '');
  } catch {
    return undefined;
  }
}

/** RabbitMQ matches policy patterns against the UTF-8 bytes of a name, not against its characters. */
function toByteString(text: string): string {
  return Buffer.from(text).toString('latin1');
}
