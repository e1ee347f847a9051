import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import type { Arguments } from '../config/settings.js';
import { isPlainObject } from '../message/header-table.js';
import type { BindingDeclaration, ExchangeDeclaration, QueueDeclaration } from '../topology/declaration.js';
import type { Difference } from '../transport/maintenance.js';

export type ExchangeOrQueue = ExchangeDeclaration | QueueDeclaration;

/** The exchanges, queues and bindings of one vhost, read from the management API or a definitions export. */
export interface Inventory {
  readonly exchanges: readonly ExchangeDeclaration[];
  readonly queues: readonly QueueDeclaration[];
  readonly bindings: readonly BindingDeclaration[];
}

/** RabbitMQ sometimes writes empty arguments as `[]`, and treats missing arguments as empty. */
export const argumentsSchema: z.ZodType<Arguments> = z.preprocess(
  (value) => (value == null || isDeepStrictEqual(value, []) ? {} : value),
  z.custom<Arguments>(isPlainObject, 'expected an object'),
);

/** In a definitions file, RabbitMQ also accepts the strings `"true"` and `"false"` as booleans. */
const booleanSchema = (otherwise: boolean): z.ZodType<boolean> =>
  z
    .union([z.boolean(), z.stringbool()], 'expected true or false')
    .nullish()
    .transform((value) => value ?? otherwise);

const commonFields = {
  name: z.string(),
  durable: booleanSchema(true),
  auto_delete: booleanSchema(false),
  arguments: argumentsSchema,
};

export const exchangeSchema: z.ZodType<ExchangeDeclaration> = z
  .object({ ...commonFields, type: z.string(), internal: booleanSchema(false) })
  .transform(({ auto_delete: autoDelete, ...rest }) => ({ kind: 'exchange' as const, autoDelete, ...rest }));

export const queueSchema: z.ZodType<QueueDeclaration> = z
  .object({ ...commonFields, type: z.string().nullish(), exclusive: booleanSchema(false) })
  .transform(({ auto_delete: autoDelete, type, arguments: args, ...rest }) => ({
    kind: 'queue' as const,
    autoDelete,
    ...rest,
    arguments: withQueueType(parseQuotedNumbers(args), [type, args['x-queue-type']].find(isQueueTypeSet)),
  }));

export const bindingSchema: z.ZodType<BindingDeclaration> = z
  .object({
    source: z.string(),
    destination: z.string(),
    destination_type: z.enum(['queue', 'exchange']),
    routing_key: z.string().nullish(),
    arguments: argumentsSchema,
  })
  .transform((record) => ({
    kind: 'binding' as const,
    source: record.source,
    destination: { kind: record.destination_type, name: record.destination },
    routingKey: record.routing_key ?? '',
    arguments: record.arguments,
  }));

const NUMERIC_ARGUMENT = /^x-(message-ttl|expires|max-length(-bytes)?|max-priority|delivery-limit)$/;

/** Converts numeric queue arguments that a templated definitions file has quoted. RabbitMQ stores them as numbers. */
function parseQuotedNumbers(args: Arguments): Arguments {
  const quoted = Object.entries(args).filter(
    ([name, value]) => NUMERIC_ARGUMENT.test(name) && typeof value === 'string' && /^-?\d{1,15}$/.test(value),
  );
  return { ...args, ...Object.fromEntries(quoted.map(([name, value]) => [name, Number(value)])) };
}

/** Some RabbitMQ versions export an unset queue type as the string `undefined`. */
export function isQueueTypeSet(type: unknown): boolean {
  return type != null && type !== 'undefined';
}

/** Sets a queue's type. Some RabbitMQ versions export it as a module name, such as `rabbit_quorum_queue`. */
export function withQueueType(args: Arguments, type: unknown = 'classic'): Arguments {
  const name = typeof type === 'string' ? type.replace(/^rabbit_(\w+)_queue$/, '$1') : type;
  return { ...args, 'x-queue-type': name };
}

/** Compares every setting and argument, including those that RabbitMQ ignores when an object is redeclared. */
export function compareSettings(wanted: ExchangeOrQueue, found: ExchangeOrQueue): Difference[] {
  const [ours, theirs] = [comparableSettings(wanted), comparableSettings(found)];
  return [...new Set([...ours.keys(), ...theirs.keys()])]
    .map((setting) => ({ setting, wanted: ours.get(setting), found: theirs.get(setting) }))
    .filter((difference) => !isDeepStrictEqual(difference.wanted, difference.found));
}

function comparableSettings(declared: ExchangeOrQueue): Map<string, unknown> {
  const own =
    declared.kind === 'queue'
      ? { exclusive: declared.exclusive }
      : { type: declared.type, internal: declared.internal };
  const flags = { durable: declared.durable, auto_delete: declared.autoDelete };
  return new Map([...Object.entries(declared.arguments), ...Object.entries({ ...own, ...flags })]);
}

/** Returns a key that is equal for two bindings if they route the same messages from an exchange of this type. */
export function bindingIdentity(binding: BindingDeclaration, type: string | undefined): string {
  const { source, destination, routingKey, arguments: args } = binding;
  const criteria = (): unknown => {
    if (type === 'fanout') return [];
    if (type === 'topic' || type === 'direct') return routingKey;
    if (type !== 'headers') return [routingKey, sortedEntries(args)];
    const { match, headers } = headerCriteria(args);
    return [match, sortedEntries(headers)];
  };
  return JSON.stringify([source, destination.kind, destination.name, criteria()]);
}

/** Returns what a headers binding matches on. RabbitMQ ignores `x-` headers unless `x-match` ends in `-with-x`. */
export function headerCriteria(args: Arguments): { match: 'all' | 'any'; headers: Arguments } {
  const { 'x-match': mode, ...all } = args;
  const counts = (name: string): boolean => String(mode).endsWith('-with-x') || !name.startsWith('x-');
  return {
    match: String(mode).startsWith('any') ? 'any' : 'all',
    headers: Object.fromEntries(Object.entries(all).filter(([name]) => counts(name))),
  };
}

function sortedEntries(args: Arguments): unknown[] {
  return Object.entries(args).toSorted(([a], [b]) => (a < b ? -1 : 1));
}

export function queueTypeOf({ arguments: args }: ExchangeOrQueue): string {
  return typeof args['x-queue-type'] === 'string' ? args['x-queue-type'] : 'classic';
}
