import { isDeepStrictEqual } from 'node:util';
import { quote } from '../../message/message.js';
import type { ExchangeDeclaration, QueueDeclaration } from '../../topology/declaration.js';
import { ChannelError, inVhost, notModelled } from './channel-error.js';

type Declared = ExchangeDeclaration | QueueDeclaration;

const EXCHANGE_TYPES = new Set(['direct', 'fanout', 'topic', 'headers']);

/** The arguments that RabbitMQ compares when an object is declared again, in its order. */
const COMPARED = {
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

/** Each of these is either modelled, or only says how and where a queue is stored. */
const KNOWN = new Set([
  ...COMPARED.queue,
  'x-consumer-timeout',
  'x-queue-master-locator',
  'x-quorum-target-group-size',
  'x-stream-filter-size-bytes',
]);

/** Throws for an object that RabbitMQ would not create, or that would behave otherwise here. */
export function checkNew(wanted: Declared): void {
  const { kind, name } = wanted;
  if (name.startsWith('amq.'))
    throw new ChannelError('ACCESS_REFUSED', `${kind} name '${name}' contains reserved prefix 'amq.*'`);
  if (kind === 'exchange' && !EXCHANGE_TYPES.has(wanted.type))
    throw notModelled(`the type ${quote(wanted.type)} of exchange ${quote(name)}`);
  const unknown = Object.keys(wanted.arguments).find((key) => key.startsWith('x-') && !KNOWN.has(key));
  if (unknown) throw notModelled(`the argument ${quote(unknown)} of ${kind} ${quote(name)}`);
}

/** Throws for the first difference. */
export function checkEquivalent(wanted: Declared, current: Declared): void {
  const found = comparedOf(current);
  for (const [key, value] of comparedOf(wanted)) {
    if (isDeepStrictEqual(value, found.get(key))) continue;
    throw new ChannelError(
      'PRECONDITION_FAILED',
      `inequivalent arg '${key}' for ${inVhost(wanted.kind, wanted.name)}: ` +
        `received ${show(value)} but current is ${show(found.get(key))}`,
    );
  }
}

function comparedOf(declared: Declared): Map<string, unknown> {
  const isExchange = declared.kind === 'exchange';
  return new Map<string, unknown>([
    ['type', isExchange && declared.type],
    ['durable', declared.durable],
    ['auto_delete', declared.autoDelete],
    ['internal', isExchange && declared.internal],
    ...COMPARED[declared.kind].map((key) => [key, declared.arguments[key]] as const),
  ]);
}

function show(value: unknown): string {
  if (value === undefined) return 'none';
  return `'${typeof value === 'string' ? value : JSON.stringify(value)}'`;
}
