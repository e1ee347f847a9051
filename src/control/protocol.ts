import { z } from 'zod';
import type { ConsumerStatus } from '../consuming/consumer-events.js';
import type { Message } from '../message/message.js';
import type { ConnectionStatus } from '../transport/connection-status.js';

/** One running app that has `control: true`. */
export interface Instance {
  /** Random, and new at each start. */
  readonly id: string;
  readonly host: string;
  readonly pid: number;
}

export interface InstanceConsumer extends ConsumerStatus {
  /** The queue's name on the broker. Services that share a `prefix` may use different keys for it. */
  readonly name: string;
  readonly handlers: readonly string[];
}

/** A queue that the app uses as it exists on the broker, under `onMismatch: warn`. */
export interface QueueMismatch {
  /** The queue's name on the broker. */
  readonly queue: string;
  readonly differences: readonly string[];
}

export interface InstanceStatus extends Instance {
  /** Milliseconds since the epoch. */
  readonly startedAt: number;
  readonly connections: readonly ConnectionStatus[];
  readonly consumers: readonly InstanceConsumer[];
  readonly outbox?: {
    readonly state: 'up' | 'down';
    readonly reason?: string;
    readonly backlog: number;
    readonly refused: number;
    readonly oldestAge: number;
  };
  readonly mismatches: readonly QueueMismatch[];
  /** The names of the queues that the app holds for `warren migrate --live`. */
  readonly migrating: readonly string[];
}

export interface QueueAnswer extends Instance {
  readonly outcome: 'done' | 'no-handler' | 'failed';
  readonly reason?: string;
}

export interface ControlReport<Answer> {
  readonly answers: Answer[];
  /** How many instances are connected. If there are fewer answers, the others did not answer in time. */
  readonly expected: number;
}

/** The `type` property of requests and answers. */
export const CONTROL_MESSAGE_TYPE = 'warren.control';

/** A longer request is ignored without being parsed. */
export const MAX_REQUEST_BYTES = 64 * 1024;

export const MAX_HELD_EXCHANGES = 200;

/** A live migration repeats its request this often, in milliseconds. */
export const HEARTBEAT_INTERVAL = 250;

const queue = z.string().min(1).max(255);

// Requests are strict, so that an older instance ignores a request with an option that it does not know.
export const requestSchema = z.discriminatedUnion('command', [
  z.strictObject({ command: z.literal('status') }),
  z.strictObject({ command: z.enum(['pause', 'resume']), queue }),
  z.strictObject({
    command: z.literal('hold'),
    queue,
    consumers: z.enum(['run', 'hold']),
    sends: z.enum(['pass', 'hold', 'divert']),
    exchanges: z.array(z.string().max(255)).max(MAX_HELD_EXCHANGES),
  }),
]);

export type ControlRequest = z.output<typeof requestSchema>;
export type HoldRequest = Extract<ControlRequest, { command: 'hold' }>;

// Answers are loose, so that a newer instance can add to them.
const instance = z.looseObject({ id: z.string(), host: z.string(), pid: z.number() });
const reason = z.string().optional();

export const queueAnswerSchema: z.ZodType<QueueAnswer> = instance.extend({
  outcome: z.enum(['done', 'no-handler', 'failed']),
  reason,
});

export const holdAnswerSchema = instance.extend({ ready: z.boolean(), failsOnMismatch: z.boolean() });

export const statusSchema = instance.extend({
  startedAt: z.number().min(0).max(8.64e15),
  connections: z.array(z.looseObject({ role: z.string(), state: z.string(), reason })),
  consumers: z.array(
    z.looseObject({
      queue: z.string(),
      name: z.string(),
      handlers: z.array(z.string()),
      state: z.string(),
      reason,
      running: z.number(),
      waiting: z.number(),
      partitions: z.looseObject({ count: z.number(), active: z.array(z.number()) }).optional(),
    }),
  ),
  outbox: z
    .looseObject({
      state: z.string(),
      reason,
      backlog: z.number(),
      refused: z.number(),
      oldestAge: z.number(),
    })
    .optional(),
  mismatches: z.array(z.looseObject({ queue: z.string(), differences: z.array(z.string()) })),
  migrating: z.array(z.string()),
}) as z.ZodType<InstanceStatus>;

export function describeInstance({ id, host, pid }: Instance): string {
  return `${host} (pid ${pid}, id ${id})`;
}

export function encode(body: object, correlationId: string | undefined): Message {
  const properties = {
    headers: {},
    type: CONTROL_MESSAGE_TYPE,
    contentType: 'application/json',
    correlationId,
  };
  return { content: Buffer.from(JSON.stringify(body)), properties };
}

/** Returns undefined for anything but JSON that fits the schema. */
export function decode<T>({ content }: Message, schema: z.ZodType<T>): T | undefined {
  try {
    return schema.safeParse(JSON.parse(content.toString())).data;
  } catch {
    return undefined;
  }
}
