import { quote } from '../../message/message.js';
import type { Plan } from '../../topology/plan.js';
import type { Policy } from '../management-api.js';
import type { PolicyMatcher } from '../policy-matcher.js';
import { type AppQueue, isLadderQueue, levelExchanges, type QueueRole } from './app-queues.js';
import type { CheckContext } from './check-context.js';
import { type CheckResult, finding, formatNames, groupBy, note, unchecked } from './check-result.js';
import {
  ladderOverride,
  type OverridePolicy,
  queueOverride,
  setPolicyCommand,
  UNLIMITED,
} from './override-policy.js';

interface PolicyRule {
  readonly keys: readonly string[];
  readonly roles: readonly QueueRole[];
  readonly isNote?: boolean;
  readonly effect: string;
  readonly when?: (value: unknown, queue: AppQueue) => boolean;
}

const LENGTH_KEYS = ['max-length', 'max-length-bytes'];

/** Describes the effect of each policy key on each kind of queue. The first matching rule is reported. */
const RULES: readonly PolicyRule[] = [
  {
    keys: ['dead-letter-routing-key'],
    roles: ['wait'],
    effect: 'a delayed publish loses its routing key, so it is confirmed and then dropped or misrouted',
  },
  {
    keys: ['dead-letter-exchange'],
    roles: ['sink'],
    effect: 'each delayed publish also becomes a dead letter',
  },
  { keys: ['message-ttl'], roles: ['wait'], effect: 'delayed messages and retries arrive early' },
  {
    keys: ['expires'],
    roles: ['wait', 'sink', 'orphans', 'parking'],
    effect: 'the broker deletes them with their messages once no app has used them for that long',
  },
  {
    keys: ['overflow'],
    roles: ['wait', 'listed'],
    effect: 'the broker dead-letters without confirms, so a failure can lose messages',
    when: (value, { arguments: args }) =>
      value !== 'reject-publish' && args['x-dead-letter-strategy'] === 'at-least-once',
  },
  {
    keys: LENGTH_KEYS,
    roles: ['wait'],
    effect: 'delayed messages and retries are refused or held up past that length',
  },
  {
    keys: ['message-ttl', ...LENGTH_KEYS],
    roles: ['orphans', 'parking'],
    effect: 'messages that are kept for inspection are dropped or refused',
  },
  {
    keys: ['delivery-limit'],
    roles: ['orphans', 'parking'],
    effect: 'reading a message counts as a delivery, and the broker drops it after that many',
  },
  // On configured queues the following keys are only notes, because a policy is the usual way to set them.
  {
    keys: ['message-ttl', 'expires', 'delivery-limit', ...LENGTH_KEYS],
    roles: ['listed'],
    isNote: true,
    effect: 'the broker can remove or refuse messages that the configuration alone would keep',
  },
  {
    keys: ['overflow'],
    roles: ['listed'],
    isNote: true,
    effect: 'this overrides the configured overflow',
    when: (value, { arguments: args }) => (args['x-overflow'] ?? value) !== value,
  },
  {
    keys: ['dead-letter-exchange', 'dead-letter-routing-key'],
    roles: ['listed'],
    isNote: true,
    effect: 'dead letters are routed differently than configured',
  },
];

const RULE_KEYS = [...new Set(RULES.flatMap(({ keys }) => keys))];

type PolicyContext = Pick<CheckContext, 'plan' | 'queues' | 'matcher'>;

interface RuleMatch {
  readonly queue: AppQueue;
  readonly key: string;
  readonly rule: PolicyRule;
  readonly policy: Policy;
}

/** Reports policies that harm the app's queues, each with a command that sets a policy to override it. */
export function checkPolicies(context: PolicyContext): CheckResult[] {
  const { queues, matcher } = context;
  const matches = queues.flatMap((queue) => RULE_KEYS.flatMap((key) => matchRule(queue, key, matcher) ?? []));
  // Only one policy of each kind applies to a queue, so one override must undo all effects of the harmful policy.
  const groups = groupBy(matches, ({ policy, queue, rule }) =>
    JSON.stringify([policy.name, policy.isOperator, isLadderQueue(queue) || queue.role, rule.isNote]),
  );
  return [
    ...groups.map((group) => describeMatches(context, group)),
    ...checkDelayTtlLimit(context, matches),
    ...checkAlternateExchanges(context),
    ...matcher.withUnsupportedPattern.map((policy) =>
      unchecked(
        'policy',
        `Whether ${describePolicy(policy)} matches queues that are not declared yet: its pattern uses syntax that JavaScript does not support.`,
        'Run "warren apply" first.',
      ),
    ),
  ];
}

function matchRule(queue: AppQueue, key: string, matcher: PolicyMatcher): RuleMatch | undefined {
  const { value, policy } = matcher.effectiveSetting(queue, key);
  if (!policy || value === UNLIMITED) return undefined;
  const rule = RULES.find(
    ({ keys, roles, when }) =>
      keys.includes(key) && roles.includes(queue.role) && (when?.(value, queue) ?? true),
  );
  return rule && { queue, key, rule, policy };
}

function describeMatches(context: PolicyContext, matches: readonly [RuleMatch, ...RuleMatch[]]): CheckResult {
  const { policy, rule } = matches[0];
  const sentences = groupBy(matches, ({ rule: { effect } }) => effect).map((same) => {
    const settings = new Set(same.map(({ key }) => `${key} ${JSON.stringify(policy.definition[key])}`));
    const queues = same.map(({ queue }) => queue);
    return `${[...settings].join(' and ')} on ${formatNames('queue', queues)}: ${same[0].rule.effect}.`;
  });
  const message = `The ${describePolicy(policy)} sets ${sentences.join(' It sets ')}`;
  if (rule.isNote) return note('policy', message);
  return finding('policy', message, ...suggestOverride(context, policy, overrideFor(context.plan, matches)));
}

function overrideFor(plan: Plan, matches: readonly [RuleMatch, ...RuleMatch[]]): OverridePolicy {
  const { queue, policy } = matches[0];
  if (isLadderQueue(queue)) return ladderOverride(plan);
  const kept = Object.entries(policy.definition).filter(
    ([key]) => queue.role === 'listed' || !(RULE_KEYS.includes(key) || key === 'dead-letter-strategy'),
  );
  const names = matches.map((match) => match.queue.name);
  return queueOverride(names, Object.fromEntries(kept));
}

/** Reports a `message-ttl` policy that is harmless for the current wait queues but would shorten a longer delay. */
function checkDelayTtlLimit(context: PolicyContext, matches: readonly RuleMatch[]): CheckResult[] {
  const { queues, matcher } = context;
  const wait = queues.find(({ role, arguments: args }) => role === 'wait' && args['x-message-ttl'] !== 0);
  const isReported = matches.some(({ key, queue }) => key === 'message-ttl' && queue.role === 'wait');
  if (!wait || isReported) return [];
  const longestWait = { ...wait, arguments: { ...wait.arguments, 'x-message-ttl': Infinity } };
  const { value, policy } = matcher.effectiveSetting(longestWait, 'message-ttl');
  if (!policy) return [];
  const message = `The ${describePolicy(policy)} sets message-ttl ${Number(value)} on the wait queues: messages with a longer delay can arrive early.`;
  return [note('policy', message, ...suggestOverride(context, policy))];
}

/** An alternate exchange on the delay ladder suppresses the returned messages that tell apps a binding is missing. */
function checkAlternateExchanges(context: PolicyContext): CheckResult[] {
  const matches = levelExchanges(context.plan, context.plan.settings.delays.precision).flatMap((exchange) => {
    const { policy } = context.matcher.effectiveSetting(exchange, 'alternate-exchange');
    return policy ? [{ name: exchange.name, policy }] : [];
  });
  return groupBy(matches, ({ policy }) => policy.name).map((same) => {
    const { policy } = same[0];
    const message = `The ${describePolicy(policy)} sets alternate-exchange on ${formatNames('exchange', same)}: if a binding is missing, retries and delayed messages are confirmed but never arrive.`;
    return finding('policy', message, ...suggestOverride(context, policy));
  });
}

function suggestOverride(
  { plan, matcher }: PolicyContext,
  policy: Policy,
  override: OverridePolicy = ladderOverride(plan),
): [fix: string, command: string] {
  const { isOperator } = policy;
  const fix = isOperator
    ? "No policy or argument can override an operator policy. Ask the broker's administrator to exempt these queues:"
    : 'Override it with a higher-priority policy:';
  return [fix, setPolicyCommand(plan, override, { priority: matcher.priorityAbove(policy), isOperator })];
}

function describePolicy({ name, isOperator }: Policy): string {
  return `${isOperator ? 'operator policy' : 'policy'} ${quote(name)}`;
}
