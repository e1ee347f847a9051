import { headerCriteria } from '../../admin/vhost-inventory.js';
import type { BindingConfig, ExchangeConfig, QueueConfig } from '../../config/rabbit-config.js';
import { ARGUMENT_KEYS } from '../../config/raw-queue-arguments.js';
import type { Arguments } from '../../config/settings.js';
import { omitUndefined } from '../../config/validate.js';
import type {
  BindingDeclaration,
  ExchangeDeclaration,
  QueueDeclaration,
} from '../../topology/declaration.js';
import { formatDuration } from '../../util/duration.js';

/** The exchanges that the generated configuration can refer to by key, each with its type if that is known. */
export type ExchangeTypes = ReadonlyMap<string, string | undefined>;

/** Converts an exchange to a configuration entry, omitting settings that have their default value. */
export function exchangeEntry(exchange: ExchangeDeclaration, types: ExchangeTypes): ExchangeConfig {
  const { 'alternate-exchange': alternate, ...others } = exchange.arguments;
  const hasKey = typeof alternate === 'string' && types.has(alternate);
  return omitUndefined({
    type: exchange.type as ExchangeConfig['type'],
    durable: exchange.durable ? undefined : false,
    autoDelete: exchange.autoDelete || undefined,
    internal: exchange.internal || undefined,
    alternateExchange: hasKey ? alternate : undefined,
    arguments: unlessEmpty(hasKey ? others : exchange.arguments),
  });
}

export function queueEntry(queue: QueueDeclaration, types: ExchangeTypes): QueueConfig {
  const { 'x-queue-type': type, ...args } = queue.arguments;
  const target = args['x-dead-letter-exchange'];
  // `deadLetter` must refer to a configured exchange. An unknown dead-letter exchange stays a raw queue argument.
  const hasKey = target === '' || (typeof target === 'string' && types.has(target));
  const settings: Record<string, unknown> = {};
  const deadLetter: Record<string, unknown> = {};
  const others: [string, unknown][] = [];
  for (const [name, value] of Object.entries(args)) {
    const [key, inner] = ARGUMENT_KEYS.get(name) ?? [];
    if (inner !== undefined && hasKey) deadLetter[inner] = value;
    else if (key === undefined || inner !== undefined) others.push([name, value]);
    else settings[key] = isDuration(key, value) ? formatDuration(value) : value;
  }
  return omitUndefined({
    type,
    durable: queue.durable ? undefined : false,
    autoDelete: queue.autoDelete || undefined,
    ...settings,
    // Without `deadLetter: false`, a quorum queue would dead-letter to its parking queue, unlike the original.
    deadLetter: type === 'quorum' && target === undefined ? false : unlessEmpty(deadLetter),
    arguments: unlessEmpty(Object.fromEntries(others)),
  }) as QueueConfig;
}

/** Converts bindings to configuration entries, merging the routing keys from one exchange into a single entry. */
export function bindingEntries(
  bindings: readonly BindingDeclaration[],
  types: ExchangeTypes,
): BindingConfig[] {
  const keys = new Map<string, Set<string>>();
  const byHeaders: BindingConfig[] = [];
  for (const { source: exchange, routingKey, arguments: args } of bindings) {
    const type = types.get(exchange);
    if (type === 'headers' || (type === undefined && 'x-match' in args)) {
      const { headers, match } = headerCriteria(args);
      byHeaders.push({ exchange, headers, ...(match === 'any' && { match }) });
    } else {
      keys.set(exchange, (keys.get(exchange) ?? new Set<string>()).add(routingKey));
    }
  }
  const byKey = [...keys].map(([exchange, all]): BindingConfig => {
    if (types.get(exchange) === 'fanout') return { exchange };
    return { exchange, routingKey: all.size === 1 ? [...all][0] : [...all] };
  });
  return [...byKey, ...byHeaders];
}

function isDuration(key: string, value: unknown): value is number {
  return (key === 'messageTtl' || key === 'expires') && Number.isSafeInteger(value);
}

function unlessEmpty(table: Arguments): Arguments | undefined {
  return Object.keys(table).length > 0 ? table : undefined;
}
