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
  /** `false`: only check that exchanges and queues exist. Default: `true`. */
  readonly declare?: boolean;
  /** Starts the name of each shared object that the module makes. Default: `warren`. */
  readonly prefix?: string;
  readonly publish?: {
    /** How long a publish waits for its confirm. Default: `10s`. */
    readonly timeout?: Duration;
    /** Unconfirmed messages held; one more is `NOT_SENT` at once. Default: 100,000. */
    readonly maxPending?: number;
    /** The same bound in bytes. Default: 256 MiB. */
    readonly maxPendingBytes?: Size;
  };
  readonly rpc?: {
    /** How long a request waits for its reply. Default: `10s`. */
    readonly timeout?: Duration;
  };
  readonly shutdown?: {
    /** How long running handlers and pending publishes get to finish. Default: `25s`. */
    readonly timeout?: Duration;
  };
  readonly delays?: {
    /** Delays are rounded up to a multiple of this, so `1s` needs no wait queue below a second. Default: `1ms`. */
    readonly precision?: Duration;
  };
  readonly limits?: {
    /** The largest body: outgoing, incoming, and after decompression. Default: 16 MiB. */
    readonly messageBytes?: Size;
  };
  /** Settings that every queue inherits where they fit its type. */
  readonly defaults?: Omit<QueueConfig, 'name' | 'bindings'>;
}

/** One of `url`, `urls` and `host` is required. Given in code, it replaces the file's address and login. */
export interface ConnectionConfig {
  /** `amqp://user:password@host:5672/vhost` or `amqps://...`, percent-encoded. */
  readonly url?: string;
  /** The nodes of a cluster: a list, or URLs joined by commas. */
  readonly urls?: string | readonly string[];
  readonly host?: string;
  /** With `host`. Default: 5672, or 5671 with `tls`. */
  readonly port?: number | string;
  /** Default: the URL's, or `/`. */
  readonly vhost?: string;
  /** Default: the URL's, or `guest`. */
  readonly username?: string;
  /** Needs no escaping. Default: the URL's, or `guest`. */
  readonly password?: string;
  /** The server is always verified. `true` trusts Node's own authorities. */
  readonly tls?: boolean | TlsConfig;
  /** At least `1s`, or 0 for none. Default: `15s`. */
  readonly heartbeat?: Duration;
  /** How long start-up may go without progress. Default: `30s`. */
  readonly connectTimeout?: Duration;
  /** `false`: the app boots unhealthy and connects when it can. Default: `true`. */
  readonly waitForBroker?: boolean;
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
  /** Its name on the broker. Default: its key. */
  readonly name?: string;
  /** Default: `topic`. A plugin's type starts with `x-`. */
  readonly type?: 'topic' | 'direct' | 'fanout' | 'headers' | `x-${string}`;
  /** `false`: only check that it exists. Default: the top-level `declare`. */
  readonly declare?: boolean;
  /** Default: `true`. */
  readonly durable?: boolean;
  readonly autoDelete?: boolean;
  readonly internal?: boolean;
  /** The key of the exchange that gets what this one cannot route. */
  readonly alternateExchange?: string;
  /** The exchanges that this one receives from. */
  readonly bindings?: readonly BindingConfig[];
  readonly arguments?: Readonly<Record<string, unknown>>;
}

/** By `routingKey` for a topic or direct exchange, by `headers` for a headers exchange, by neither for a fanout. */
export interface BindingConfig {
  /** The key of an exchange, or a built-in name such as `amq.topic`. */
  readonly exchange: string;
  readonly routingKey?: string | readonly string[];
  readonly headers?: Readonly<Record<string, unknown>>;
  /** Default: `all`. */
  readonly match?: 'all' | 'any';
}

export interface QueueConfig {
  /** Its name on the broker. Default: its key. */
  readonly name?: string;
  /** Default: `classic`. */
  readonly type?: 'classic' | 'quorum' | 'stream';
  /** `false`: only check that it exists. Default: the top-level `declare`. */
  readonly declare?: boolean;
  /** Default: `true`. With `false`, a restart of the broker loses its messages. Classic only. */
  readonly durable?: boolean;
  /** Deleted, with its messages, when its connection closes. Classic only. */
  readonly exclusive?: boolean;
  /** Deleted, with its messages, when its last consumer leaves. Classic only. */
  readonly autoDelete?: boolean;
  /** Each running app gets its own exclusive queue, for broadcast. A message that fails is dropped. */
  readonly perInstance?: boolean;
  /** A message that waits this long is dead-lettered, or else dropped. */
  readonly messageTtl?: Duration;
  /** Deleted, with its messages, after this long unused. */
  readonly expires?: Duration;
  readonly maxLength?: number;
  readonly maxLengthBytes?: Size;
  /** What happens at a length limit. `reject-publish-dlx` is classic only. */
  readonly overflow?: 'drop-head' | 'reject-publish' | 'reject-publish-dlx';
  /** From 1 to 255. Classic only. */
  readonly maxPriority?: number;
  readonly singleActiveConsumer?: boolean;
  /** Redeliveries before the broker dead-letters a message. Quorum only. */
  readonly deliveryLimit?: number;
  /** How long a stream keeps messages: a duration, or RabbitMQ's `7D`, `1M`, `1Y`. */
  readonly maxAge?: Duration;
  /** Default: none, but a quorum queue dead-letters to its parking queue unless this is `false`. */
  readonly deadLetter?: DeadLetterConfig | false;
  readonly bindings?: readonly BindingConfig[];
  readonly arguments?: Readonly<Record<string, unknown>>;
  /** Messages held unacked. Default: 20. */
  readonly prefetch?: number;
  /** Handlers running at once, at most `prefetch`. Default: `prefetch`. */
  readonly concurrency?: number;
  /** Default: `auto`. With `none` the broker forgets a message as it sends it. */
  readonly ack?: 'auto' | 'manual' | 'none';
  /** Default: `{ delays: ['1s', '5s', '30s'] }`. `false` parks at the first failure. */
  readonly retry?: RetryConfig | false;
  /**
   * The parking queue: a name, or another queue's key. Default: `<name>.dlq`. With `false` there is none: what would
   * be parked is rejected, and the broker dead-letters it or drops it.
   */
  readonly parkIn?: string | false;
  /** Whether a parked copy gets the error's stack, in `x-exception-stacktrace`. Default: `true`. */
  readonly stackTrace?: boolean;
  /** Aborts `ctx.signal` and counts as a failure. Default: `15m`. */
  readonly timeout?: Duration;
  /** Assumed for a message that states none. Default: `application/json`. */
  readonly contentType?: string;
  /** Where a stream is read from; a string may also be an ISO 8601 time. Default: `next`. */
  readonly offset?: 'first' | 'last' | 'next' | number | Date | `${number}-${string}`;
  /** At most `max` handler calls start in each `per`, in each running app. A batch is one call. */
  readonly rateLimit?: { readonly max: number; readonly per: Duration };
  /** After `failures` failures `within` a time, consuming stops for `pause`. */
  readonly breaker?: {
    readonly failures: number;
    readonly within: Duration;
    readonly pause: Duration;
    /** A message that has failed as the probe this often is parked. By default it never is. */
    readonly maxProbes?: number;
  };
}

export interface DeadLetterConfig {
  /** The key of an exchange, a built-in name, or `''` to address the queue in `routingKey`. */
  readonly exchange: string;
  /** Default: the message's own. */
  readonly routingKey?: string;
  /** `at-least-once` is quorum only, and brings `overflow: reject-publish`. */
  readonly strategy?: 'at-most-once' | 'at-least-once';
}

/** Either `delays`, or a back-off made from `attempts`, `initial`, `multiplier` and `max`. */
export interface RetryConfig {
  /** The wait after each failure; the failure after the last parks. */
  readonly delays?: readonly Duration[];
  /** Counts the first run. Default: 4. */
  readonly attempts?: number;
  /** Default: `1s`. */
  readonly initial?: Duration;
  /** Default: 2. */
  readonly multiplier?: number;
  /** The longest wait. Default: `5m`, or `initial` if that is longer. */
  readonly max?: Duration;
  /** The share, from 0 to 1, by which a wait may be shorter or longer; `true` is 0.2. Default: 0. */
  readonly jitter?: number | boolean;
}
