import type { BindingSettings, QueueSettings } from '../config/settings.js';
import { quote } from '../message/message.js';
import type { BindingDeclaration, Target } from '../topology/declaration.js';
import { headerText } from '../topology/trace-route.js';
import type { Difference } from '../transport/maintenance.js';
import { formatDuration } from '../util/duration.js';

export function describeObject(object: Target | BindingDeclaration): string {
  if (object.kind !== 'binding') return `${object.kind} ${quote(object.name)}`;
  const { source, destination, routingKey, arguments: args } = object;
  const hasArguments = Object.keys(args).length > 0;
  const key = routingKey === '' && hasArguments ? '' : ` with key ${quote(routingKey)}`;
  const criteria = hasArguments ? `${key} on ${JSON.stringify(args)}` : key;
  return `binding from exchange ${quote(source)} to ${describeObject(destination)}${criteria}`;
}

/** Replaces `undefined` values with `null`, so that JSON output keeps the `wanted` and `found` keys. */
export function withNulls(differences: readonly Difference[]): Difference[] {
  return differences.map(({ setting, wanted = null, found = null }) => ({ setting, wanted, found }));
}

export function pluralize(amount: number, noun: string): string {
  return `${amount} ${noun}${amount === 1 ? '' : 's'}`;
}

/** Describes the routing key or headers that a binding matches. Empty if it matches everything, as for fanout. */
export function describeBindingCondition({ routingKey, headers, match }: BindingSettings): string {
  if (!headers) return routingKey;
  const pairs = Object.entries(headers).map(([name, value]) => `${name}=${headerText(value)}`);
  return pairs.join(match === 'any' ? ' or ' : ' and ');
}

/** Describes when a queue dead-letters a message, such as "after 15m" or "if rejected or expired". */
export function describeDeadLetterCauses(queue: QueueSettings): string {
  if (queue.messageTtl !== undefined) return `after ${formatDuration(queue.messageTtl)}`;
  const hasLimit =
    (queue.maxLength ?? queue.maxLengthBytes) !== undefined && queue.overflow !== 'reject-publish';
  const causes = [
    'rejected',
    'expired',
    ...(hasLimit ? ['over the length limit'] : []),
    ...(queue.type === 'quorum' ? ['requeued too often'] : []),
  ];
  return `if ${new Intl.ListFormat('en-GB', { type: 'disjunction' }).format(causes)}`;
}
