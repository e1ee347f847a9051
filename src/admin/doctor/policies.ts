import { quote } from '../../message/message.js';
import type { Plan } from '../../topology/plan.js';
import type { Policy } from '../management-api.js';
import { provision } from '../provision.js';
import { isOfLadder, levelExchanges, type OurQueue, type Role } from './our-queues.js';
import type { PolicyMatcher } from './policy-match.js';
import { finding, groupBy, listOf, note, type Result, unchecked } from './results.js';
import { ladderShield, queueShield, type Shield, shieldCommand, UNLIMITED } from './shield.js';

interface Rule {
  readonly keys: readonly string[];
  readonly roles: readonly Role[];
  readonly level: 'finding' | 'note';
  readonly effect: string;
  readonly when?: (value: unknown, queue: OurQueue) => boolean;
}

const LENGTHS = ['max-length', 'max-length-bytes'];

/** What a key does to a queue once a policy's value is in force there. The first rule that fits counts. */
const RULES: readonly Rule[] = [
  {
    keys: ['dead-letter-routing-key'],
    roles: ['wait'],
    level: 'finding',
    effect: 'a delayed publish loses its routing key, so it is confirmed and then dropped or misrouted',
  },
  {
    keys: ['dead-letter-exchange'],
    roles: ['sink'],
    level: 'finding',
    effect: 'each delayed publish also becomes a dead letter',
  },
  {
    keys: ['message-ttl'],
    roles: ['wait'],
    level: 'finding',
    effect: 'delayed messages and retries come early',
  },
  {
    keys: ['expires'],
    roles: ['wait', 'sink', 'orphans', 'parking'],
    level: 'finding',
    effect: 'the broker deletes them with their messages once no app has used them for that long',
  },
  {
    keys: ['overflow'],
    roles: ['wait', 'listed'],
    level: 'finding',
    effect: 'the broker dead-letters without confirms, so a failure can lose messages',
    when: (value, { arguments: args }) =>
      value !== 'reject-publish' && args['x-dead-letter-strategy'] === 'at-least-once',
  },
  {
    keys: LENGTHS,
    roles: ['wait'],
    level: 'finding',
    effect: 'delayed messages and retries are refused or held up past that length',
  },
  {
    keys: ['message-ttl', ...LENGTHS],
    roles: ['orphans', 'parking'],
    level: 'finding',
    effect: 'messages that wait for a person are dropped or refused',
  },
  {
    keys: ['delivery-limit'],
    roles: ['orphans', 'parking'],
    level: 'finding',
    effect: 'each look at a message counts as a delivery, and the broker drops it past that limit',
  },
  // On the file's own queues, a policy is the usual way to set these.
  {
    keys: ['message-ttl', 'expires', 'delivery-limit', ...LENGTHS],
    roles: ['listed'],
    level: 'note',
    effect: 'the broker removes or refuses messages that the file would keep',
  },
  {
    keys: ['overflow'],
    roles: ['listed'],
    level: 'note',
    effect: 'a full queue does not do what the file says',
    when: (value, { arguments: args }) => (args['x-overflow'] ?? value) !== value,
  },
  {
    keys: ['dead-letter-exchange', 'dead-letter-routing-key'],
    roles: ['listed'],
    level: 'note',
    effect: 'dead letters go elsewhere than the file says',
  },
];

const KEYS = [...new Set(RULES.flatMap(({ keys }) => keys))];

interface Hit {
  readonly queue: OurQueue;
  readonly key: string;
  readonly rule: Rule;
  readonly policy: Policy;
}

/** What policies and operator policies do to our queues, each with the policy that shields them from it. */
export function checkPolicies(plan: Plan, queues: readonly OurQueue[], matcher: PolicyMatcher): Result[] {
  const hits = queues.flatMap((queue) => KEYS.flatMap((key) => hitOn(queue, key, matcher) ?? []));
  // A queue has one policy of each kind, so one shield has to answer all that this policy does to it.
  const groups = groupBy(hits, ({ policy, queue, rule }) =>
    JSON.stringify([policy.name, policy.isOperator, isOfLadder(queue) || queue.role, rule.level]),
  );
  return [
    ...groups.map((group) => report(plan, group, matcher)),
    ...cappedDelays(plan, queues, hits, matcher),
    ...alternateExchanges(plan, matcher),
    ...matcher.unreadable.map((policy) =>
      unchecked(
        'policy',
        `Whether ${nameOf(policy)} matches queues that are not declared yet: JavaScript cannot run its pattern.`,
        'Run "warren apply" first.',
      ),
    ),
  ];
}

function hitOn(queue: OurQueue, key: string, matcher: PolicyMatcher): Hit | undefined {
  const { value, policy } = matcher.setting(queue, key);
  if (!policy || value === UNLIMITED) return undefined;
  const rule = RULES.find(
    ({ keys, roles, when }) =>
      keys.includes(key) && roles.includes(queue.role) && (when?.(value, queue) ?? true),
  );
  return rule && { queue, key, rule, policy };
}

function report(plan: Plan, hits: readonly [Hit, ...Hit[]], matcher: PolicyMatcher): Result {
  const { policy, rule } = hits[0];
  const sentences = groupBy(hits, ({ rule: { effect } }) => effect).map((same) => {
    const settings = new Set(same.map(({ key }) => `${key} ${JSON.stringify(policy.definition[key])}`));
    const queues = same.map(({ queue }) => queue);
    return `${[...settings].join(' and ')} on ${listOf('queue', queues)}: ${same[0].rule.effect}.`;
  });
  const message = `The ${nameOf(policy)} sets ${sentences.join(' It sets ')}`;
  if (rule.level === 'note') return note('policy', message);
  return finding('policy', message, ...fixFor(plan, shieldFor(plan, hits), policy, matcher));
}

function shieldFor(plan: Plan, hits: readonly [Hit, ...Hit[]]): Shield {
  const { queue, policy } = hits[0];
  if (isOfLadder(queue)) return ladderShield(plan);
  const kept = Object.entries(policy.definition).filter(
    ([key]) => queue.role === 'listed' || !(KEYS.includes(key) || key === 'dead-letter-strategy'),
  );
  const names = hits.map((hit) => hit.queue.name);
  return queueShield(names, Object.fromEntries(kept));
}

/** A `message-ttl` that spares today's wait queues still cuts a longer delay short. */
function cappedDelays(
  plan: Plan,
  queues: readonly OurQueue[],
  hits: readonly Hit[],
  matcher: PolicyMatcher,
): Result[] {
  const wait = queues.find(({ role, arguments: args }) => role === 'wait' && args['x-message-ttl'] !== 0);
  const isReported = hits.some(({ key, queue }) => key === 'message-ttl' && queue.role === 'wait');
  if (!wait || isReported) return [];
  const endless = { ...wait, arguments: { ...wait.arguments, 'x-message-ttl': Infinity } };
  const { value, policy } = matcher.setting(endless, 'message-ttl');
  if (!policy) return [];
  const message = `The ${nameOf(policy)} sets message-ttl ${Number(value)} on the wait queues: a longer delay can come early.`;
  return [note('policy', message, ...fixFor(plan, ladderShield(plan), policy, matcher))];
}

/** The apps rely on a return to notice that a binding of the ladder has gone, and to declare it again. */
function alternateExchanges(plan: Plan, matcher: PolicyMatcher): Result[] {
  const hits = levelExchanges(plan, provision(plan, plan.settings.delays.precision)).flatMap((exchange) => {
    const { policy } = matcher.setting(exchange, 'alternate-exchange');
    return policy ? [{ name: exchange.name, policy }] : [];
  });
  return groupBy(hits, ({ policy }) => policy.name).map((same) => {
    const { policy } = same[0];
    const message = `The ${nameOf(policy)} sets alternate-exchange on ${listOf('exchange', same)}: a retry or a delayed message whose binding has gone is confirmed, and never arrives.`;
    return finding('policy', message, ...fixFor(plan, ladderShield(plan), policy, matcher));
  });
}

function fixFor(
  plan: Plan,
  shield: Shield,
  policy: Policy,
  matcher: PolicyMatcher,
): [fix: string, command: string] {
  const { isOperator } = policy;
  const fix = isOperator
    ? 'No policy or argument can override an operator policy. Ask whoever runs the broker to exempt these queues:'
    : 'Shield them with a policy of higher priority:';
  return [fix, shieldCommand(plan, shield, { priority: matcher.priorityAbove(policy), isOperator })];
}

function nameOf({ name, isOperator }: Policy): string {
  return `${isOperator ? 'operator policy' : 'policy'} ${quote(name)}`;
}
