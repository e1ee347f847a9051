import { z } from 'zod';
import { MAX_DELAY } from '../util/duration.js';
import { isPlainObject } from '../message/header-table.js';
import { MAX_PARTITIONS } from '../message/partition-key.js';
import { propagateSchema } from './propagate-schema.js';
import * as is from './value-schemas.js';

const MAX_ATTEMPTS = 1000;

// Upper limits for durations: Node's timers overflow just under 25 days, and RabbitMQ accepts at most ten years.
const timeout = is.duration('1ms', '24d');
const delay = is.duration('0', `${MAX_DELAY / 86_400_000}d`);
const TEN_YEARS = '3650d';

const pem = z.preprocess((value) => (Buffer.isBuffer(value) ? value.toString() : value), is.text);

const tls = is.keys({
  ca: is.oneOrMore(pem).optional(),
  cert: pem.optional(),
  key: pem.optional(),
  passphrase: is.text.optional(),
  servername: is.name.optional(),
});

const connection = is.keys({
  url: is.text.optional(),
  urls: is.oneOrMore(is.text).optional(),
  host: is.name.optional(),
  port: is.integer(1, 65_535).optional(),
  vhost: is.name.optional(),
  username: is.text.optional(),
  password: is.password.optional(),
  auth: is.oneOf('plain', 'external').optional(),
  tls: z
    .union([is.boolean, tls], 'is invalid; use true, false, or a section with keys such as ca')
    .optional(),
  heartbeat: is
    .duration('0', '65535s')
    .refine((value) => value === 0 || value >= 1000, 'is under a second; add a unit, as in 15s, or use 0')
    .optional(),
  frameMax: is.frameMax.optional(),
  channelMax: is.channelMax.optional(),
  connectTimeout: timeout.optional(),
  waitForBroker: is.boolean.optional(),
});

const binding = is.keys({
  exchange: is.shortText,
  routingKey: is.oneOrMore(is.shortText).optional(),
  headers: is.table.optional(),
  match: is.oneOf('all', 'any').optional(),
});

const deadLetter = is.keys({
  exchange: is.shortText,
  routingKey: is.shortText.optional(),
  strategy: is.oneOf('at-most-once', 'at-least-once').optional(),
});

const retry = is.keys({
  delays: is
    .listOf(delay)
    .refine(({ length }) => length < MAX_ATTEMPTS, `is too long; give at most ${MAX_ATTEMPTS - 1} delays`)
    .optional(),
  attempts: is.integer(1, MAX_ATTEMPTS).optional(),
  initial: delay.optional(),
  multiplier: is.decimal(1, 1000).optional(),
  max: delay.optional(),
  jitter: z.union([is.boolean, is.decimal(0, 1)], 'is invalid; use true, or a number from 0 to 1').optional(),
});

/** The queue keys that go into the queue's declaration, as opposed to those that configure its consumer. */
export const declarationKeys = {
  type: is.oneOf('classic', 'quorum', 'stream').optional(),
  durable: is.boolean.optional(),
  exclusive: is.boolean.optional(),
  autoDelete: is.boolean.optional(),
  perInstance: is.boolean.optional(),
  messageTtl: is.duration('0', TEN_YEARS).optional(),
  expires: is.duration('1ms', TEN_YEARS).optional(),
  maxLength: is.integer(0).optional(),
  maxLengthBytes: is.bytes(0).optional(),
  overflow: is.oneOf('drop-head', 'reject-publish', 'reject-publish-dlx').optional(),
  maxPriority: is.integer(1, 255).optional(),
  singleActiveConsumer: is.boolean.optional(),
  deliveryLimit: is.integer(-1).optional(),
  maxAge: is.maxAge.optional(),
  deadLetter: z.union([is.off, deadLetter], 'is invalid; use { exchange, routingKey }, or false').optional(),
  arguments: is.table.optional(),
};

const inheritableKeys = {
  ...declarationKeys,
  declare: is.boolean.optional(),
  prefetch: is.integer(1, 65_535).optional(),
  concurrency: is.integer(1, 65_535).optional(),
  ack: is.oneOf('auto', 'manual', 'none').optional(),
  retry: z
    .union([is.off, retry], 'is invalid; use { delays: [1s, 5s] }, { attempts: 4 }, or false')
    .optional(),
  parkIn: z.union([is.off, is.queueName], 'is invalid; use the name of a queue, or false').optional(),
  stackTrace: is.boolean.optional(),
  timeout: timeout.optional(),
  contentType: is.name.optional(),
  offset: is.offset.optional(),
  rateLimit: is.keys({ max: is.integer(1), per: timeout }).optional(),
  breaker: is
    .keys({ failures: is.integer(1), within: timeout, pause: timeout, maxProbes: is.integer(1).optional() })
    .optional(),
};

export const queueSchema = is.keys({
  name: is.name.optional(),
  bindings: is.listOf(binding).optional(),
  partitions: is
    .integer(1, MAX_PARTITIONS)
    .refine((count) => Number.isInteger(Math.log2(count)), 'is not a power of two; use 2, 4, 8, 16, 32 or 64')
    .optional(),
  ...inheritableKeys,
});

export const exchangeSchema = is.keys({
  name: is.name.optional(),
  type: is.exchangeType.optional(),
  declare: is.boolean.optional(),
  durable: is.boolean.optional(),
  autoDelete: is.boolean.optional(),
  internal: is.boolean.optional(),
  alternateExchange: is.name.optional(),
  bindings: is.listOf(binding).optional(),
  arguments: is.table.optional(),
});

/** `cron` and the destination are required. The resolver checks that, so that it can report the other problems too. */
export const scheduleSchema = is.keys({
  cron: is.shortText.optional(),
  timeZone: is.name.optional(),
  exchange: is.name.optional(),
  routingKey: is.shortText.optional(),
  queue: is.name.optional(),
  payload: z.unknown().optional(),
  headers: is.table.optional(),
  partitionKey: is.name.optional(),
  missed: is.oneOf('once', 'skip', 'all').optional(),
});

/** The `exchanges`, `queues` or `schedules` section. Any key is allowed, and each entry is validated separately later. */
const namedEntries = z
  .custom(isPlainObject, 'is not a section; write each name as a key, with no "- " before it')
  .optional();

const topologyKeys = { exchanges: namedEntries, queues: namedEntries };

export const topologySchema = is.keys(topologyKeys);

export const rootSchema = is.keys({
  connection: connection.optional(),
  ...topologyKeys,
  schedules: namedEntries,
  defaults: is.keys(inheritableKeys).optional(),
  declare: is.boolean.optional(),
  prefix: is.text
    .refine(
      (value) => /^(?!amq(\.|$))[\w.:-]{1,64}$/.test(value),
      'is invalid; use 1 to 64 letters, digits and "_.:-", not starting with "amq."',
    )
    .optional(),
  publish: is
    .keys({
      timeout: timeout.optional(),
      maxPending: is.integer(1).optional(),
      maxPendingBytes: is.bytes(1).optional(),
    })
    .optional(),
  control: is.boolean.optional(),
  onMismatch: is.oneOf('fail', 'warn').optional(),
  propagate: propagateSchema.optional(),
  rpc: is.keys({ timeout: timeout.optional() }).optional(),
  shutdown: is.keys({ timeout: is.duration('0', '24d').optional() }).optional(),
  delays: is.keys({ precision: is.duration('1ms', '1d').optional() }).optional(),
  limits: is.keys({ messageBytes: is.bytes(1).optional() }).optional(),
});

export type RootInput = z.output<typeof rootSchema>;
export type ConnectionInput = z.output<typeof connection>;
export type TlsInput = z.output<typeof tls>;
export type ExchangeInput = z.output<typeof exchangeSchema>;
export type QueueInput = z.output<typeof queueSchema>;
export type ScheduleInput = z.output<typeof scheduleSchema>;
export type BindingInput = z.output<typeof binding>;
export type RetryInput = z.output<typeof retry>;
