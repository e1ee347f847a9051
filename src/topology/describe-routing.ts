import type { BindingSettings, QueueSettings } from '../config/settings.js';
import { formatDuration } from '../util/duration.js';
import { headerText } from './trace-route.js';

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
