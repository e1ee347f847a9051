import type { Duration } from '../util/duration.js';

/** A number of bytes, or a string such as `64KiB`, `16MiB` or `1GiB`. */
type Size = number | string;

/** Exchanges and queues, by the keys that code and bindings refer to. */
export interface TopologyConfig {
  readonly exchanges?: Readonly<Record<string, ExchangeConfig | null | undefined>>;
  readonly queues?: Readonly<Record<string, QueueConfig | null | undefined>>;
}

/** The shape of the YAML file. A wrong value fails start-up with `INVALID_CONFIG`. */
export interface RabbitConfig extends TopologyConfig {
  readonly connection?: ConnectionConfig;
  /** With `false`, exchanges and queues are only checked to exist, never declared. Default: `true`. */
  readonly declare?: boolean;
  /** The prefix of the exchanges and queues that the module creates for its own use. Default: `warren`. */
  readonly prefix?: string;
  readonly publish?: {
    /** How long a publish waits for its confirm. Default: `10s`. */
    readonly timeout?: Duration;
    /** The limit on unconfirmed messages. Beyond it, a publish fails at once with `NOT_SENT`. Default: 100,000. */
    readonly maxPending?: number;
    /** The limit on the total size of unconfirmed messages. Default: 256 MiB. */
    readonly maxPendingBytes?: Size;
  };
  /**
   * Answers `warren status`, `pause`, `resume` and `migrate --live` on the exchange `<prefix>.control`. Whoever may
   * publish there can pause the app's consumers. Default: `false`.
   */
  readonly control?: boolean;
  /**
   * What to do if a queue exists with other arguments or partitions. `fail` refuses to start, with `TOPOLOGY_MISMATCH`.
   * `warn` uses the queue as it is, and reports the difference. Default: `fail`.
   */
  readonly onMismatch?: 'fail' | 'warn';
  /** Headers that pass from the message being handled, or from `withHeaders`, to all that is published meanwhile. */
  readonly propagate?: readonly string[];
  readonly rpc?: {
    /** How long a request waits for its reply. Default: `10s`. */
    readonly timeout?: Duration;
  };
  readonly shutdown?: {
    /** How long running handlers and pending publishes get to finish. Default: `25s`. */
    readonly timeout?: Duration;
  };
  readonly delays?: {
    /** Delays are rounded up to a multiple of this. `1s` needs far fewer queues on the broker. Default: `1ms`. */
    readonly precision?: Duration;
  };
  readonly limits?: {
    /** The maximum message body size when publishing, when consuming and after decompression. Default: 16 MiB. */
    readonly messageBytes?: Size;
  };
  /** Settings that every queue inherits, if its queue type supports them. */
  readonly defaults?: Omit<QueueConfig, 'name' | 'bindings' | 'partitions'>;
  /** Recurring messages, by a key that is part of their message ids. They need `OutboxModule`. */
  readonly schedules?: Readonly<Record<string, ScheduleConfig | undefined>>;
}

/** A recurring message. It needs either `exchange` or `queue`. */
export interface ScheduleConfig {
  /** A cron expression of five fields, or six with seconds first. */
  readonly cron: string;
  /** An IANA time zone, such as `Europe/Berlin`. Default: `UTC`. */
  readonly timeZone?: string;
  /** The key of the exchange to publish to, with `routingKey`. */
  readonly exchange?: string;
  readonly routingKey?: string;
  /** The key of the queue to send to. */
  readonly queue?: string;
  /** Default: `{}`. */
  readonly payload?: unknown;
  readonly headers?: Readonly<Record<string, unknown>>;
  /** The `partitionKey` of each message, for a queue with `partitions`. */
  readonly partitionKey?: string;
  /** What to send for times that passed during downtime: the latest, none, or the latest 1,000. Default: `once`. */
  readonly missed?: 'once' | 'skip' | 'all';
}

/** Needs exactly one of `url`, `urls` and `host`. Set in code, it replaces the file's address and credentials. */
export interface ConnectionConfig {
  /** `amqp://user:password@host:5672/vhost` or `amqps://...`, percent-encoded. */
  readonly url?: string;
  /** The nodes of a cluster: a list, or URLs joined by commas. */
  readonly urls?: string | readonly string[];
  readonly host?: string;
  /** The port, for use with `host`. Default: 5672, or 5671 with `tls`. */
  readonly port?: number | string;
  /** Default: the vhost in the URL, or `/`. */
  readonly vhost?: string;
  /** Default: the user in the URL, or `guest`. */
  readonly username?: string;
  /** The password as plain text, or a function that returns it. Default: the password in the URL, or `guest`. */
  readonly password?: string | PasswordFunction;
  /** `external` logs in with the client certificate in `tls`, and sends no user name or password. Default: `plain`. */
  readonly auth?: 'plain' | 'external';
  /** Turns on TLS. The server's certificate is always verified; `true` uses Node's built-in CA certificates. */
  readonly tls?: boolean | TlsConfig;
  /** The AMQP heartbeat interval: at least `1s`, or 0 to disable heartbeats. Default: `15s`. */
  readonly heartbeat?: Duration;
  /** The largest AMQP frame, at least 8 KiB, or 0 for the broker's limit. The lower limit wins. Default: 128 KiB. */
  readonly frameMax?: Size;
  /** The most channels on each connection, at least 8, or 0 for the broker's limit. The lower limit wins. Default: 0. */
  readonly channelMax?: number | string;
  /** Start-up fails if connecting and declaring make no progress for this long. Default: `30s`. */
  readonly connectTimeout?: Duration;
  /** With `false`, the app starts without the broker and is unhealthy until it has connected. Default: `true`. */
  readonly waitForBroker?: boolean;
}

/**
 * Returns the password or token. It is called before each connection attempt, and calls can overlap. A failure fails
 * start-up, and is retried after that. `signal` aborts after `connectTimeout`, or when the result is no longer needed.
 */
export type PasswordFunction = (options: {
  readonly signal: AbortSignal;
}) => string | ExpiringPassword | PromiseLike<string | ExpiringPassword>;

/** A password or token that is renewed on the open connection when half of its remaining lifetime has passed. */
export interface ExpiringPassword {
  readonly password: string;
  /** A `Date`, or milliseconds since the epoch. Without it, the password is not renewed. */
  readonly expiresAt?: Date | number | null | undefined;
}

/** `ca`, `cert` and `key` each take PEM text, a Buffer of it, or the path of a PEM file. */
export interface TlsConfig {
  readonly ca?: string | Buffer | readonly (string | Buffer)[];
  readonly cert?: string | Buffer;
  readonly key?: string | Buffer;
  readonly passphrase?: string;
  /** The name that the server's certificate must have. Default: the host. */
  readonly servername?: string;
}

export interface ExchangeConfig {
  /** The name on the broker. Default: the key of this entry. */
  readonly name?: string;
  /** Default: `topic`. Exchange types from plugins start with `x-`. */
  readonly type?: 'topic' | 'direct' | 'fanout' | 'headers' | `x-${string}`;
  /** With `false`, start-up checks that it exists and does not declare it. Default: the top-level `declare`. */
  readonly declare?: boolean;
  /** Default: `true`. */
  readonly durable?: boolean;
  readonly autoDelete?: boolean;
  readonly internal?: boolean;
  /** The key of the exchange that receives the messages that this exchange cannot route. */
  readonly alternateExchange?: string;
  /** Exchange-to-exchange bindings, with this exchange as the destination. */
  readonly bindings?: readonly BindingConfig[];
  readonly arguments?: Readonly<Record<string, unknown>>;
}

/** A binding. Set `routingKey` for a topic or direct exchange, `headers` for a headers exchange, neither for fanout. */
export interface BindingConfig {
  /** The key of an exchange, or a built-in name such as `amq.topic`. */
  readonly exchange: string;
  readonly routingKey?: string | readonly string[];
  readonly headers?: Readonly<Record<string, unknown>>;
  /** Whether all of `headers` must match, or any one of them. Default: `all`. */
  readonly match?: 'all' | 'any';
}

export interface QueueConfig {
  /** The name on the broker. Default: the key of this entry. */
  readonly name?: string;
  /** Default: `classic`. */
  readonly type?: 'classic' | 'quorum' | 'stream';
  /** With `false`, start-up checks that it exists and does not declare it. Default: the top-level `declare`. */
  readonly declare?: boolean;
  /** With `false`, the queue and its messages are lost when the broker restarts. Classic only. Default: `true`. */
  readonly durable?: boolean;
  /** The queue and its messages are deleted when its connection closes. Classic only. */
  readonly exclusive?: boolean;
  /** The queue and its messages are deleted when its last consumer is cancelled. Classic only. */
  readonly autoDelete?: boolean;
  /** Each app instance gets its own exclusive queue, for broadcasts. Failed messages are dropped, not parked. */
  readonly perInstance?: boolean;
  /** A message that stays in the queue this long is dead-lettered, or dropped without a dead-letter exchange. */
  readonly messageTtl?: Duration;
  /** The queue and its messages are deleted once the queue has been unused for this long. */
  readonly expires?: Duration;
  readonly maxLength?: number;
  readonly maxLengthBytes?: Size;
  /** What the broker does when the queue is full. `reject-publish-dlx` is classic only. */
  readonly overflow?: 'drop-head' | 'reject-publish' | 'reject-publish-dlx';
  /** The highest message priority, from 1 to 255. Classic only. */
  readonly maxPriority?: number;
  readonly singleActiveConsumer?: boolean;
  /**
   * Splits the queue into this many quorum queues, a power of two up to 64, which spread over the app's instances.
   * Messages with the same `partitionKey` run one at a time and in order. Not allowed in `defaults`.
   */
  readonly partitions?: number;
  /** How many times a message may be redelivered before the broker dead-letters it. Quorum only. */
  readonly deliveryLimit?: number;
  /** How long a stream keeps messages: a duration, or RabbitMQ's `7D`, `1M`, `1Y`. */
  readonly maxAge?: Duration;
  /** Where dead letters go. Default: nowhere, except that a quorum queue uses its parking queue unless `false`. */
  readonly deadLetter?: DeadLetterConfig | false;
  readonly bindings?: readonly BindingConfig[];
  readonly arguments?: Readonly<Record<string, unknown>>;
  /** The maximum number of unacknowledged messages per consumer. Default: 20. */
  readonly prefetch?: number;
  /** How many handler calls may run at once, at most `prefetch`. Default: `prefetch`. */
  readonly concurrency?: number;
  /** When messages are acknowledged. With `none`, the broker deletes them on delivery. Default: `auto`. */
  readonly ack?: 'auto' | 'manual' | 'none';
  /** Default: `{ delays: ['1s', '5s', '30s'] }`. With `false`, a message is parked after its first failure. */
  readonly retry?: RetryConfig | false;
  /**
   * The parking queue, which stores permanently failed messages: a name, or another queue's key. Default:
   * `<name>.dlq`. With `false`, such messages are rejected, and the broker dead-letters or drops them.
   */
  readonly parkIn?: string | false;
  /** Whether a parked copy gets the error's stack, in `x-exception-stacktrace`. Default: `true`. */
  readonly stackTrace?: boolean;
  /** The handler's time limit. Exceeding it aborts `ctx.signal` and counts as a failure. Default: `15m`. */
  readonly timeout?: Duration;
  /** The content type to assume for a message that has none. Default: `application/json`. */
  readonly contentType?: string;
  /** Where to start reading a stream. A string may also be an ISO 8601 time. Default: `next`. */
  readonly offset?: 'first' | 'last' | 'next' | number | Date | `${number}-${string}`;
  /** Each app instance starts at most `max` handler calls in each `per`. A batch counts as one call. */
  readonly rateLimit?: { readonly max: number; readonly per: Duration };
  /** Circuit breaker: after `failures` failures in the period `within`, consuming stops for `pause`. */
  readonly breaker?: {
    readonly failures: number;
    readonly within: Duration;
    readonly pause: Duration;
    /** Parks a message that has failed this often as the test message after a pause. Default: no limit. */
    readonly maxProbes?: number;
  };
}

export interface DeadLetterConfig {
  /** The key of an exchange, a built-in name, or `''` to address the queue in `routingKey`. */
  readonly exchange: string;
  /** The routing key for dead letters. Default: each message's own routing key. */
  readonly routingKey?: string;
  /** `at-least-once` is quorum only, and also sets `overflow: reject-publish`. */
  readonly strategy?: 'at-most-once' | 'at-least-once';
}

/** Either a list of `delays`, or exponential backoff from `attempts`, `initial`, `multiplier` and `max`. */
export interface RetryConfig {
  /** The delay before each retry. A message that fails again after the last delay is parked. */
  readonly delays?: readonly Duration[];
  /** The total number of attempts, including the first. Default: 4. */
  readonly attempts?: number;
  /** The delay before the first retry. Default: `1s`. */
  readonly initial?: Duration;
  /** Each delay is this many times the previous one. Default: 2. */
  readonly multiplier?: number;
  /** The longest delay. Default: `5m`, or `initial` if that is longer. */
  readonly max?: Duration;
  /** Randomly shortens or lengthens each delay by up to this fraction, from 0 to 1. `true` is 0.2. Default: 0. */
  readonly jitter?: number | boolean;
}
