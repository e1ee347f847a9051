import { isDeepStrictEqual } from 'node:util';
import { quote } from '../../message/message.js';
import type { ExchangeDeclaration, QueueDeclaration } from '../../topology/declaration.js';
import type { Difference } from '../../transport/maintenance.js';
import { ChannelError, inVhost, notModelled } from './channel-error.js';

type Declared = ExchangeDeclaration | QueueDeclaration;

const EXCHANGE_TYPES = new Set(['direct', 'fanout', 'topic', 'headers']);

/** The arguments that RabbitMQ compares when a queue or exchange is redeclared, in the order that it checks them. */
const COMPARED_ARGUMENTS = {
  exchange: ['alternate-exchange'],
  queue: [
    'x-expires',
    'x-message-ttl',
    'x-dead-letter-exchange',
    'x-dead-letter-routing-key',
    'x-dead-letter-strategy',
    'x-max-length',
    'x-max-length-bytes',
    'x-max-in-memory-length',
    'x-max-in-memory-bytes',
    'x-max-priority',
    'x-overflow',
    'x-queue-mode',
    'x-queue-version',
    'x-single-active-consumer',
    'x-queue-type',
    'x-quorum-initial-group-size',
    'x-delivery-limit',
    'x-max-age',
    'x-initial-cluster-size',
    'x-queue-leader-locator',
  ],
};

/** The arguments that `MemoryBroker` accepts. Each is either simulated, or only affects how a queue is stored. */
const SUPPORTED_ARGUMENTS = new Set([
  ...COMPARED_ARGUMENTS.queue,
  'x-consumer-timeout',
  'x-queue-master-locator',
  'x-quorum-target-group-size',
  'x-stream-filter-size-bytes',
]);

const wholeNumber =
  (least: number, most = Infinity) =>
  (value: unknown): boolean =>
    typeof value === 'number' && Number.isInteger(value) && value >= least && value <= most;

const oneOf =
  (...choices: unknown[]) =>
  (value: unknown): boolean =>
    choices.includes(value);

/** RabbitMQ's rules for the values of the queue arguments that this package's configuration does not validate. */
const ARGUMENT_CHECKS: Readonly<Record<string, (value: unknown) => boolean>> = {
  'x-queue-leader-locator': oneOf('client-local', 'balanced', 'random', 'least-leaders'),
  'x-queue-mode': oneOf('default', 'lazy'),
  'x-queue-version': oneOf(1, 2),
  'x-quorum-initial-group-size': wholeNumber(1),
  'x-initial-cluster-size': wholeNumber(1),
  'x-max-in-memory-length': wholeNumber(0),
  'x-max-in-memory-bytes': wholeNumber(0),
  'x-stream-filter-size-bytes': wholeNumber(16, 255),
};

/** Throws if RabbitMQ would refuse to create this queue or exchange, or if `MemoryBroker` cannot simulate it. */
export function checkNew(wanted: Declared): void {
  const { kind, name } = wanted;
  if (name.startsWith('amq.'))
    throw new ChannelError('ACCESS_REFUSED', `${kind} name '${name}' contains reserved prefix 'amq.*'`);
  if (kind === 'exchange' && !EXCHANGE_TYPES.has(wanted.type))
    throw notModelled(`the type ${quote(wanted.type)} of exchange ${quote(name)}`);
  const unknown = Object.keys(wanted.arguments).find(
    (key) => key.startsWith('x-') && !SUPPORTED_ARGUMENTS.has(key),
  );
  if (unknown) throw notModelled(`the argument ${quote(unknown)} of ${kind} ${quote(name)}`);
  if (kind === 'exchange') return;
  const { 'x-consumer-timeout': timeout = 0 } = wanted.arguments;
  if (!wholeNumber(0)(timeout))
    throw notModelled(`the x-consumer-timeout ${show(timeout)} of queue ${quote(name)}`);
  for (const [key, accepts] of Object.entries(ARGUMENT_CHECKS)) {
    const value = wanted.arguments[key];
    if (value === undefined || accepts(value)) continue;
    throw new ChannelError(
      'PRECONDITION_FAILED',
      `invalid arg '${key}' for ${inVhost(kind, name)}: ${show(value)}`,
    );
  }
}

/** Throws RabbitMQ's "inequivalent arg" error for the first setting that differs from the existing object. */
export function checkEquivalent(wanted: Declared, current: Declared): void {
  const [first] = differencesOf(wanted, current);
  if (!first) return;
  throw new ChannelError(
    'PRECONDITION_FAILED',
    `inequivalent arg '${first.setting}' for ${inVhost(wanted.kind, wanted.name)}: ` +
      `received ${show(first.wanted)} but current is ${show(first.found)}`,
  );
}

export function differencesOf(wanted: Declared, current: Declared): Difference[] {
  const found = comparedSettings(current);
  return [...comparedSettings(wanted)]
    .filter(
      ([setting, value]) => value !== found.get(setting) && !isDeepStrictEqual(value, found.get(setting)),
    )
    .map(([setting, value]) => ({ setting, wanted: value, found: found.get(setting) }));
}

function comparedSettings(declared: Declared): Map<string, unknown> {
  const isExchange = declared.kind === 'exchange';
  return new Map<string, unknown>([
    ['type', isExchange && declared.type],
    ['durable', declared.durable],
    ['auto_delete', declared.autoDelete],
    ['internal', isExchange && declared.internal],
    ...COMPARED_ARGUMENTS[declared.kind].map((key) => [key, declared.arguments[key]] as const),
  ]);
}

function show(value: unknown): string {
  if (value === undefined) return 'none';
  return `'${typeof value === 'string' ? value : JSON.stringify(value)}'`;
}
