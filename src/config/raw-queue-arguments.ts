import type { Problems } from './problems.js';
import type { QueueSettings, QueueType } from './settings.js';
import { child, entriesOf, filterKeys, isEmpty, section, type ConfigNode } from './config-node.js';

/** Maps each `x-` queue argument to the configuration key, and nested key, that sets the same thing. */
export const ARGUMENT_KEYS: ReadonlyMap<string, readonly [keyof QueueSettings, string?]> = new Map([
  ['x-message-ttl', ['messageTtl']],
  ['x-expires', ['expires']],
  ['x-max-length', ['maxLength']],
  ['x-max-length-bytes', ['maxLengthBytes']],
  ['x-overflow', ['overflow']],
  ['x-max-priority', ['maxPriority']],
  ['x-single-active-consumer', ['singleActiveConsumer']],
  ['x-delivery-limit', ['deliveryLimit']],
  ['x-max-age', ['maxAge']],
  ['x-dead-letter-exchange', ['deadLetter', 'exchange']],
  ['x-dead-letter-routing-key', ['deadLetter', 'routingKey']],
  ['x-dead-letter-strategy', ['deadLetter', 'strategy']],
]);

/** Queue arguments that have no configuration key and are valid for only one queue type. */
export const ARGUMENT_TYPES: ReadonlyMap<string, QueueType> = new Map([
  ['x-queue-mode', 'classic'],
  ['x-queue-version', 'classic'],
  ['x-queue-master-locator', 'classic'],
  ['x-quorum-initial-group-size', 'quorum'],
  ['x-quorum-target-group-size', 'quorum'],
  ['x-max-in-memory-length', 'quorum'],
  ['x-max-in-memory-bytes', 'quorum'],
  ['x-stream-max-segment-size-bytes', 'stream'],
  ['x-stream-filter-size-bytes', 'stream'],
  ['x-initial-cluster-size', 'stream'],
]);

/**
 * Rewrites raw queue arguments as their configuration keys, such as `x-message-ttl` as `messageTtl`. The same
 * validation then covers both spellings, and defaults that are added later cannot contradict a raw argument.
 */
export function moveArgumentsToKeys(queue: ConfigNode, problems: Problems): ConfigNode {
  const table = child(queue, 'arguments');
  if (table?.kind !== 'section') return queue;
  const entries = new Map(entriesOf(queue));
  for (const [argument, value] of table.entries) {
    if (argument === 'x-queue-type') problems.add(value, 'this argument is not allowed; use the type key');
    const [key, inner] = ARGUMENT_KEYS.get(argument) ?? [];
    if (!key) continue;
    const existing = child(queue, key);
    if (existing && !isEmpty(existing))
      problems.add(value, `${key} sets this argument too; remove the argument`);
    else entries.set(key, inner ? section(value, [...entriesOf(entries.get(key)), [inner, value]]) : value);
  }
  const remaining = filterKeys(table, (argument) => !ARGUMENT_KEYS.has(argument));
  entries.set('arguments', remaining);
  return section(queue, entries);
}

/** Whether the dead-letter exchange came from a raw argument, whose value is a broker name and not a key. */
export function hasRawDeadLetterExchange(queue: ConfigNode): boolean {
  return child(child(queue, 'deadLetter'), 'exchange')?.path.at(-1) === 'x-dead-letter-exchange';
}
