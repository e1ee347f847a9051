import { z } from 'zod';
import {
  argumentsSchema,
  bindingSchema,
  exchangeSchema,
  type Inventory,
  isQueueTypeSet,
  queueSchema,
  withQueueType,
} from '../../admin/vhost-inventory.js';
import { readTextFile } from '../../config/text-file.js';
import { quote } from '../../message/message.js';
import { RabbitError } from '../../util/errors.js';

const MAX_BYTES = 16 * 1024 * 1024;

/** The contents of one vhost in a RabbitMQ definitions export. */
export interface DefinitionsFile {
  readonly inventory: Inventory;
  /** Names everything that is not imported. Contents are omitted, as users and parameters can contain credentials. */
  readonly leftOut: readonly string[];
}

/** `vhost` is optional, because the records in a single-vhost export do not name their vhost. */
const vhostScopedSchema = z.looseObject({ vhost: z.string().nullish() });
const namedSchema = vhostScopedSchema.extend({ name: z.string(), component: z.string().optional() });

const defaultQueueTypeSchema = z.object({ default_queue_type: z.string().nullish() });

/** A vhost's default queue type is under `metadata` in real exports, but often at the top level in templates. */
const vhostDefaultsSchema = defaultQueueTypeSchema.extend({
  metadata: argumentsSchema.pipe(defaultQueueTypeSchema).optional(),
});

/** Records whether the file sets a queue's type explicitly, since `queueSchema` fills in `classic` if it does not. */
const explicitTypeSchema = z
  .object({ type: z.unknown().optional(), arguments: argumentsSchema })
  .transform(({ type, arguments: args }) => ({
    hasExplicitType: [type, args['x-queue-type']].some(isQueueTypeSet),
  }));

function optionalList<T>(item: z.ZodType<T>): z.ZodType<T[]> {
  return z.preprocess((value) => value ?? [], z.array(item));
}

function vhostScopedList<T>(record: z.ZodType<T>): z.ZodType<(T & { vhost?: string | null })[]> {
  return optionalList(z.intersection(record, z.object(vhostScopedSchema.shape)));
}

const exportSchema = vhostDefaultsSchema.extend({
  exchanges: vhostScopedList(exchangeSchema),
  queues: vhostScopedList(z.intersection(queueSchema, explicitTypeSchema)),
  bindings: vhostScopedList(bindingSchema),
  vhosts: optionalList(namedSchema.extend(vhostDefaultsSchema.shape)),
  users: optionalList(namedSchema),
  permissions: optionalList(vhostScopedSchema),
  topic_permissions: optionalList(vhostScopedSchema),
  policies: optionalList(namedSchema),
  parameters: optionalList(namedSchema),
  global_parameters: optionalList(namedSchema),
});

/** Reads the vhost `wanted`, or the only one with a topology. Its `INVALID_CONFIG` errors never quote the file. */
export function readDefinitionsFile(path: string, wanted: string | undefined): DefinitionsFile {
  const all = parseExport(path);
  const used = new Set(
    [...all.exchanges, ...all.queues, ...all.bindings].flatMap(({ vhost }) => vhost ?? []),
  );
  const known = new Set([...used, ...all.vhosts.map(({ name }) => name)]);
  if (wanted === undefined ? used.size > 1 : known.size > 0 && !known.has(wanted)) {
    throw fileError(path, `has the vhosts ${[...known].map(quote).join(', ')}; choose one with --vhost`);
  }
  const [chosen] = wanted === undefined ? used : [wanted];
  const inChosenVhost = <T extends { vhost?: string | null }>(records: readonly T[]): T[] =>
    records.filter(({ vhost }) => vhost == null || vhost === chosen);
  const list = (what: string, records: readonly z.output<typeof namedSchema>[]): string[] =>
    records.map(({ name, component }) => `${component ? `${quote(component)} ` : ''}${what} ${quote(name)}`);
  const { metadata, default_queue_type: topLevelType } =
    all.vhosts.find(({ name }) => name === chosen) ?? all;
  const defaultType = [metadata?.default_queue_type, topLevelType].find(isQueueTypeSet);
  // RabbitMQ ignores the vhost's default queue type for transient, exclusive and auto-delete queues.
  const queues = inChosenVhost(all.queues).map(({ hasExplicitType, ...queue }) =>
    hasExplicitType || !defaultType || !queue.durable || queue.exclusive || queue.autoDelete
      ? queue
      : { ...queue, arguments: withQueueType(queue.arguments, defaultType) },
  );

  return {
    inventory: { exchanges: inChosenVhost(all.exchanges), queues, bindings: inChosenVhost(all.bindings) },
    leftOut: [
      ...[...known].filter((name) => name !== chosen).map((name) => `vhost ${quote(name)}`),
      ...list('user', all.users),
      ...(inChosenVhost([...all.permissions, ...all.topic_permissions]).length > 0 ? ['permissions'] : []),
      ...list('policy', inChosenVhost(all.policies)),
      ...list('parameter', inChosenVhost(all.parameters)),
      ...list('global parameter', all.global_parameters),
    ],
  };
}

function parseExport(path: string): z.output<typeof exportSchema> {
  const json = readJson(path);
  const isExport = json instanceof Object && ['queues', 'exchanges', 'bindings'].some((key) => key in json);
  if (!isExport)
    throw fileError(path, 'is not a definitions export; it has no queues, exchanges or bindings');
  const { data, error } = exportSchema.safeParse(json);
  if (data) return data;
  const { path: issuePath, message } = error.issues[0]!;
  throw fileError(path, `is not a definitions export; at ${z.core.toDotPath(issuePath)}: ${message}`);
}

function readJson(path: string): unknown {
  const read = readTextFile(path, MAX_BYTES);
  if ('failure' in read) throw fileError(path, read.failure);
  try {
    return JSON.parse(read.text);
  } catch (error) {
    // Report only the line number: the JSON parser's message quotes nearby text, which may contain credentials.
    const [, position] = / JSON at position (\d+)/.exec(String(error)) ?? [];
    const line = position ? ` on line ${read.text.slice(0, Number(position)).split('\n').length}` : '';
    throw fileError(path, `is not valid JSON${line}; export the definitions again`);
  }
}

function fileError(path: string, what: string): RabbitError {
  return new RabbitError('INVALID_CONFIG', `${path} ${what}.`);
}
