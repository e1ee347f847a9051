import type { DeadLetter } from './dead-letter.js';

/**
 * Selects dead letters. A message must meet every condition, and any one value of a list. An empty selection matches
 * all messages. Except for `match` and `limit`, `undefined` is an error, so that it cannot select all by accident.
 */
export interface DeadLetterSelection {
  /** Matches the whole `messageId`. */
  readonly id?: string | readonly string[];
  /** Matches every `messageId` that starts with this text. */
  readonly idPrefix?: string | readonly string[];
  /** A message's `fingerprint`, which also tells apart messages that have no id or the same id. */
  readonly fingerprint?: string | readonly string[];
  /** The `id` of a group from `groups()`. */
  readonly group?: string | readonly string[];
  /** Why the message was parked, such as `exhausted` or `invalid`. */
  readonly reason?: string | readonly string[];
  /** Headers that the message must have. Values are compared as text. */
  readonly headers?: Readonly<Record<string, string | number | boolean>>;
  /** Text to find, in any case, in the decompressed body, the id, the key, the error or a header's value. */
  readonly search?: string;
  /** With false, `search` leaves the body out. */
  readonly searchBody?: boolean;
  /** Leaves out the messages that failed after this time. */
  readonly failedUntil?: Date;
  /** Case-sensitive text to find in the reason, the error (with its causes and class), the routing key or the body. */
  readonly match?: string;
  /** The maximum number of messages to select, oldest first. Defaults to no limit. */
  readonly limit?: number;
}

/**
 * The failed messages of one queue: those that the app parked, and those that RabbitMQ dead-lettered to the same
 * parking queue. Each call covers the messages present when it starts, and keeps the unselected ones in order. A quorum
 * queue is read by republishing its messages, so that no delivery limit drops them. If publishing is not permitted or
 * is blocked by a resource alarm, the messages are requeued instead and a `broker.warning` is emitted. Calls on one
 * parking queue take turns, also across processes.
 */
export interface DeadLetters {
  /** Lists the selected messages, oldest first. Their bodies are held in memory, so set `limit` for a long queue. */
  list(selection?: DeadLetterSelection): Promise<DeadLetter[]>;
  /**
   * Sends the selected messages back to the queue in which they failed, and to no other, with their attempts reset.
   * Each is removed from the parking queue only after its copy is confirmed. Resolves to the number replayed.
   */
  replay(selection?: DeadLetterSelection): Promise<number>;
  /** Permanently deletes the selected messages. Resolves to the number deleted. */
  discard(selection?: DeadLetterSelection): Promise<number>;
}

/** Finds out why a queue's messages failed, and repairs them. A parking queue that is not declared yet counts as empty. */
export interface DeadLetterTriage extends DeadLetters {
  /** Groups the selected messages by reason and error, with ids and numbers masked. It keeps no message in memory. */
  groups(selection?: DeadLetterSelection, options?: ReadOptions<FailureGroups>): Promise<FailureGroups>;
  /** Lists the selected messages without their bodies, oldest first. `limit` is the page's size. Default: 50. */
  page(selection?: DeadLetterSelection, options?: PageOptions): Promise<ParkedPage>;
  /** Returns the oldest selected message with its decoded body, or undefined if there is none. */
  find(
    selection: DeadLetterSelection,
    options?: ReadOptions<ParkedMessageDetail>,
  ): Promise<ParkedMessageDetail | undefined>;
  /**
   * Like `replay` or `discard`, with progress, stopping and a dry run. It rejects only for invalid arguments: a stop or
   * a failure of the broker is in the result, with the number of messages that were done by then.
   */
  run(
    action: 'replay' | 'discard',
    selection?: DeadLetterSelection,
    options?: RunOptions,
  ): Promise<RunResult>;
  /**
   * Replays one message with another body, to this queue alone, under its first routing key, and with a new id that
   * starts with the old one. The original is removed only after the broker has confirmed the new message.
   *
   * @throws `INVALID_MESSAGE` if the body cannot be decoded or does not fit the handler's schema, and `REFUSED` if the
   * selection matches no message, or several that differ. The original then stays parked.
   */
  editAndReplay(selection: DeadLetterSelection, edit: MessageEdit, options?: RunOptions): Promise<EditResult>;
}

export interface TriageProgress {
  /** `waiting` for another reader, `reading`, or `restoring` the queue's order, which cannot be stopped. */
  readonly phase: 'waiting' | 'reading' | 'restoring';
  /** How many messages of the parking queue have been read, out of `total`. */
  readonly read: number;
  readonly total: number;
  /** How many of those were selected. In a replay or a discard, they are done. */
  readonly selected: number;
}

export interface TriageOptions {
  /** Stops the call, which then resolves to what it has so far. `find` and `editAndReplay` reject with `ABORTED`. */
  readonly signal?: AbortSignal;
  readonly onProgress?: (progress: TriageProgress) => void;
}

export interface ReadOptions<Result> extends TriageOptions {
  /** Gets the result so far: early, then a few times a second, and once more before the queue's order is restored. */
  readonly onPartial?: (result: Result) => void;
  /** Reads at most this many messages of the parking queue, oldest first. Default: all. */
  readonly maxRead?: number;
}

export interface PageOptions extends ReadOptions<ParkedPage> {
  /** How many selected messages to skip. Default: 0. */
  readonly offset?: number;
}

export interface RunOptions extends TriageOptions {
  /** Counts and checks the messages, but sends and deletes nothing. */
  readonly dryRun?: boolean;
}

/** How much of the parking queue a result covers. */
export interface Coverage {
  readonly read: number;
  /** The messages in the parking queue when the read began, including those of other queues that share it. */
  readonly total: number;
  /** False if the result covers only a part of the parking queue. */
  readonly complete: boolean;
}

export interface FailureGroup {
  /** The same in every process and on every read. Select the group's messages with `{ group: id }`. */
  readonly id: string;
  readonly count: number;
  /** The reason and the error, with `*` in place of ids and numbers. Null if the messages have none. */
  readonly reason: string | null;
  readonly error: string | null;
  /** The error's class, if it is the same in the whole group. */
  readonly errorType: string | undefined;
  /** The queue's name on the broker. */
  readonly queue: string;
  readonly firstSeen: Date | undefined;
  readonly lastSeen: Date | undefined;
  /** The group's oldest message, with its error unmasked. */
  readonly example: Pick<ParkedMessage, 'messageId' | 'fingerprint' | 'error'>;
}

export interface FailureGroups extends Coverage {
  /** At most 1,000 groups, largest first. */
  readonly groups: readonly FailureGroup[];
  /** The messages that belong to further groups. If there are any, `complete` is false. */
  readonly ungrouped: number;
}

/** A parked message without its body, headers and stack trace. */
export interface ParkedMessage extends Omit<DeadLetter, 'content' | 'properties' | 'stackTrace'> {
  /** A hash of the message, to select one that has no id or shares it. Only exact duplicates have the same. */
  readonly fingerprint: string;
  /** The id of its `FailureGroup`. */
  readonly group: string;
  /** The body's size in bytes, as it was published. */
  readonly size: number;
  /** The first 200 characters of the body. Undefined if it is not text. */
  readonly preview: string | undefined;
}

export interface ParkedPage extends Coverage {
  readonly messages: readonly ParkedMessage[];
  /** Whether a further selected message follows this page. */
  readonly hasMore: boolean;
}

export interface ParkedMessageDetail extends ParkedMessage, DeadLetter {
  /** The body, decompressed and decoded by its charset. Undefined if it is not text. */
  readonly text: string | undefined;
  /** The body as a handler gets it, before its schema. Undefined if `decodeError` is set. */
  readonly payload: unknown;
  /** Why there is no `payload`: the body cannot be decoded, or would need more than 32 MB. */
  readonly decodeError: string | undefined;
  /** The causes in `error`, outermost first. */
  readonly causes: readonly string[];
  /** The trace id of the `traceparent` header. */
  readonly traceId: string | undefined;
}

export interface RunResult extends Coverage {
  readonly outcome: 'finished' | 'stopped' | 'failed';
  /** The messages that were replayed or discarded, or that would be in a dry run. All others are still parked. */
  readonly count: number;
  readonly dryRun: boolean;
  /** Set if the outcome is `failed`. */
  readonly error?: Error;
}

/** The new body: text or bytes, uncompressed, or else a payload to encode. `contentType` defaults to the original's. */
export type MessageEdit = ({ readonly body: string | Uint8Array } | { readonly payload: unknown }) & {
  readonly contentType?: string;
};

export interface EditResult {
  /** The new message's id. */
  readonly messageId: string;
  readonly originalId: string | undefined;
  readonly routingKey: string;
  /** False if this process has no handler with a schema for the routing key. */
  readonly schemaChecked: boolean;
  readonly dryRun: boolean;
}

/** The counts of a configured queue and its parking queue. */
export interface QueueOverview {
  /** The queue's key in the configuration. */
  readonly queue: string;
  /** Its name on the broker. */
  readonly name: string;
  /** Ready messages, and consumers. Both are null if the queue cannot be inspected. */
  readonly messages: number | null;
  readonly consumers: number | null;
  /** Null with `parkIn: false`. */
  readonly parkingQueue: string | null;
  /** The messages in the parking queue. Null if there is no such queue, or it cannot be inspected. */
  readonly parked: number | null;
  /** The keys of the other queues that park in the same queue. `parked` includes their messages. */
  readonly sharedWith: readonly string[];
  /** True if someone is reading the parking queue, so that `parked` may be too low. */
  readonly beingRead: boolean;
  /** Why a count is missing. */
  readonly problem?: string;
}

export interface OverviewOptions {
  /** Waits for the readers of a parking queue, so that its count is exact. Set false when polling. Default: true. */
  readonly wait?: boolean;
  readonly signal?: AbortSignal;
}
