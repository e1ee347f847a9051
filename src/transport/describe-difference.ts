import { ARGUMENT_KEYS } from '../config/raw-queue-arguments.js';
import { printable } from '../message/message.js';
import { partitionsOfRouter } from '../topology/partition-names.js';
import { formatDuration } from '../util/duration.js';
import { type Difference, TRUNCATED_VALUE } from './maintenance.js';

/** Maps RabbitMQ's name for a setting to its configuration key, where the two differ. */
const CONFIG_KEYS: ReadonlyMap<string, string> = new Map([
  ['x-queue-type', 'type'],
  ['auto_delete', 'autoDelete'],
  ['alternate-exchange', 'alternateExchange'],
  ...[...ARGUMENT_KEYS].map(([argument, path]): [string, string] => [argument, path.join('.')]),
]);

const DURATION_KEYS = ['messageTtl', 'expires'];

/**
 * Describes a difference with the key and the units that a configuration uses, followed by RabbitMQ's name for the
 * setting: `messageTtl (x-message-ttl) is 5s on the broker, and 1m in the file`.
 */
export function describeDifference(
  { setting, wanted, found }: Difference,
  source: 'file' | 'configuration' = 'file',
): string {
  const [wantedCount, foundCount] = [wanted, found].map(partitionsOfRouter);
  if (wantedCount)
    return `partitions is ${foundCount ?? 'another number'} on the broker, and ${wantedCount} in the ${source}`;
  const key = CONFIG_KEYS.get(setting);
  const show = (value: unknown): string => {
    if (value === TRUNCATED_VALUE) return 'another value';
    if (typeof value === 'number' && key && DURATION_KEYS.includes(key)) return formatDuration(value);
    return JSON.stringify(value) ?? 'not set';
  };
  const name = key ? `${key} (${setting})` : setting;
  return printable(`${name} is ${show(found)} on the broker, and ${show(wanted)} in the ${source}`);
}
