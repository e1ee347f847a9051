import type { Arguments } from '../../config/settings.js';
import type { ExchangeOrQueue } from '../vhost-inventory.js';
import type { AppliedPolicy, Policy } from '../management-api.js';
import { targetId } from '../drift/broker-state.js';

/** The broker passes over a whole policy if one of its keys is not for the queue's type. */
const UNSUPPORTED_KEYS: Readonly<Record<string, RegExp>> = {
  classic: /^(delivery-limit|dead-letter-strategy|target-group-size|max-age|stream-.*|initial-cluster-size)$/,
  quorum: /^(max-priority|queue-mode|queue-master-locator|ha-.*|max-age|stream-.*|initial-cluster-size)$/,
  stream:
    /^(expires|message-ttl|dead-letter-.*|max-length|max-in-memory-.*|max-priority|overflow|queue-mode|delivery-limit|ha-.*|queue-master-locator|target-group-size)$/,
};

/** A key's value on one object, with the policy that gave it. Without one, it is the object's own argument. */
export interface EffectiveSetting {
  readonly value: unknown;
  readonly policy?: Policy;
}

/** Works out what a vhost's policies do to an object, also to one that is not declared yet. */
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

  /** Those whose pattern JavaScript cannot run. They count only where the broker says that they apply. */
  get withUnsupportedPattern(): Policy[] {
    return this.policies.filter((policy) => !this.patterns.get(policy));
  }

  /** A policy with this priority wins over all others of its kind. */
  priorityAbove({ isOperator }: Policy): number {
    const rivals = this.policies.filter((policy) => policy.isOperator === isOperator);
    return Math.max(...rivals.map(({ priority }) => priority)) + 1;
  }

  /** The lowest of the numbers wins. Otherwise the argument does, except for a quorum queue's `overflow`. */
  effectiveSetting(object: ExchangeOrQueue, key: string): EffectiveSetting {
    const own: EffectiveSetting = { value: object.arguments[object.kind === 'queue' ? `x-${key}` : key] };
    const given = [this.matchingPolicy(object, true), this.matchingPolicy(object, false)].flatMap((policy) =>
      policy ? [{ value: policy.definition[key], policy }] : [],
    );
    const policyWins = key === 'overflow' && queueTypeOf(object.arguments) === 'quorum';
    const [first = own, ...others] = (policyWins ? [...given, own] : [own, ...given]).filter(
      // A negative delivery limit is none.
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
    // Among equal priorities, only the broker knows which it took.
    const tied = matching.filter(({ priority }) => priority === matching[0]?.priority);
    return tied.find(({ name }) => named.includes(name)) ?? tied[0];
  }
}

export function queueTypeOf(args: Arguments): string {
  const type = args['x-queue-type'];
  return typeof type === 'string' ? type : 'classic';
}

function appliesTo({ applyTo, definition }: Policy, object: ExchangeOrQueue): boolean {
  if (object.kind === 'exchange') return applyTo === 'all' || applyTo === 'exchanges';
  const type = queueTypeOf(object.arguments);
  return (
    ['all', 'queues', type === 'stream' ? 'streams' : `${type}_queues`].includes(applyTo) &&
    !Object.keys(definition).some((key) => UNSUPPORTED_KEYS[type]?.test(key))
  );
}

/** The broker's patterns are PCRE. JavaScript would misread some of its syntax without an error. */
function compilePattern(pattern: string): RegExp | undefined {
  if (/\\[AzZQhHRKGpP]|\[:\^?\w+:\]/.test(pattern)) return undefined;
  const ignoresCase = pattern.startsWith('(?i)');
  try {
    return new RegExp(toByteString(ignoresCase ? pattern.slice(4) : pattern), ignoresCase ? 'i' : '');
  } catch {
    return undefined;
  }
}

/** The broker matches bytes, not characters. */
function toByteString(text: string): string {
  return Buffer.from(text).toString('latin1');
}
