import ms from 'ms';
import type { BindingSettings, QueueSettings } from '../../config/settings.js';
import { headerText } from '../../topology/trace.js';

/** What a binding matches on. Empty where it takes everything, as on a fanout exchange. */
export function conditionOf({ routingKey, headers, match }: BindingSettings): string {
  if (!headers) return routingKey;
  const pairs = Object.entries(headers).map(([name, value]) => `${name}=${headerText(value)}`);
  return pairs.join(match === 'any' ? ' or ' : ' and ');
}

/** When a queue dead-letters a message. */
export function causesOf(queue: QueueSettings): string {
  if (queue.messageTtl !== undefined) return `after ${durationText(queue.messageTtl)}`;
  const hasLimit =
    (queue.maxLength ?? queue.maxLengthBytes) !== undefined && queue.overflow !== 'reject-publish';
  const causes = [
    'rejected',
    'expired',
    ...(hasLimit ? ['over the length limit'] : []),
    ...(queue.type === 'quorum' ? ['returned too often'] : []),
  ];
  return `if ${new Intl.ListFormat('en-GB', { type: 'disjunction' }).format(causes)}`;
}

/** In the largest unit that loses nothing. */
function durationText(duration: number): string {
  const unit = (['d', 'h', 'm', 's'] as const).find((one) => duration > 0 && duration % ms(`1${one}`) === 0);
  return unit ? `${duration / ms(`1${unit}`)}${unit}` : `${duration}ms`;
}
