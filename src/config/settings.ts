import type { DeadLetterConfig, PasswordFunction } from './rabbit-config.js';

/**
 * The validated configuration. Defaults are applied, durations are in milliseconds, and every reference to an exchange
 * or queue uses its name on the broker instead of its configuration key.
 */
export interface Settings {
  readonly connection: ConnectionSettings;
  readonly declare: boolean;
  readonly prefix: string;
  readonly publish: PublishSettings;
  /** Whether the app answers on `<prefix>.control`. */
  readonly control?: boolean;
  /** Unset means `fail`. */
  readonly onMismatch?: 'fail' | 'warn';
  /** The names of the headers to propagate. */
  readonly propagate?: readonly string[];
  readonly rpc: { readonly timeout: number };
  readonly shutdown: { readonly timeout: number };
  /** Delays are rounded up to a multiple of `precision`. */
  readonly delays: { readonly precision: number };
  readonly limits: { readonly messageBytes: number };
  readonly exchanges: readonly ExchangeSettings[];
  readonly queues: readonly QueueSettings[];
  readonly schedules: readonly ScheduleSettings[];
}

/** A recurring message. Its address is as `publish` takes it: configuration keys, and `''` as the exchange for a queue. */
export interface ScheduleSettings {
  readonly key: string;
  readonly cron: string;
  readonly timeZone: string;
  readonly exchange: string;
  readonly routingKey: string;
  readonly payload: unknown;
  readonly headers: Arguments;
  readonly partitionKey?: string;
  readonly missed: 'once' | 'skip' | 'all';
}

export interface ConnectionSettings {
  readonly nodes: readonly BrokerNode[];
  readonly tls?: TlsSettings;
  /** If set, it replaces the password of every node. */
  readonly passwordFunction?: PasswordFunction;
  /** With `external`, every node's user name and password are empty. */
  readonly auth?: 'external';
  readonly frameMax?: number;
  readonly channelMax?: number;
  readonly heartbeat: number;
  readonly connectTimeout: number;
  readonly waitForBroker: boolean;
}

/** One broker node's address and credentials, as plain text and not percent-encoded. */
export interface BrokerNode {
  readonly secure: boolean;
  readonly host: string;
  readonly port: number;
  readonly vhost: string;
  readonly username: string;
  readonly password: string;
}

/** `ca`, `cert` and `key` hold PEM text, not paths. */
export interface TlsSettings {
  readonly ca?: readonly string[];
  readonly cert?: string;
  readonly key?: string;
  readonly passphrase?: string;
  readonly servername?: string;
}

export interface PublishSettings {
  readonly timeout: number;
  readonly maxPending: number;
  readonly maxPendingBytes: number;
}

export type Arguments = Readonly<Record<string, unknown>>;

/** A single binding. A configured list of routing keys becomes one binding per key. */
export interface BindingSettings {
  readonly exchange: string;
  /** Empty for a binding by headers, or to a fanout exchange. */
  readonly routingKey: string;
  readonly headers?: Arguments;
  readonly match?: 'all' | 'any';
}

export interface ExchangeSettings {
  readonly key: string;
  readonly name: string;
  /** Whether the app declares it: its own `declare` key, or else the top-level one. */
  readonly declare: boolean;
  readonly type: string;
  readonly durable: boolean;
  readonly autoDelete: boolean;
  readonly internal: boolean;
  readonly alternateExchange?: string;
  /** Exchange-to-exchange bindings, with this exchange as the destination. */
  readonly bindings: readonly BindingSettings[];
  readonly arguments: Arguments;
}

export type QueueType = 'classic' | 'quorum' | 'stream';

export interface QueueSettings {
  readonly key: string;
  readonly name: string;
  /** Whether the app declares it: its own `declare` key, or else the top-level one. */
  readonly declare: boolean;
  readonly type: QueueType;
  readonly durable: boolean;
  readonly exclusive: boolean;
  readonly autoDelete: boolean;
  readonly perInstance: boolean;
  readonly messageTtl?: number;
  readonly expires?: number;
  readonly maxLength?: number;
  readonly maxLengthBytes?: number;
  readonly overflow?: 'drop-head' | 'reject-publish' | 'reject-publish-dlx';
  readonly maxPriority?: number;
  readonly singleActiveConsumer?: boolean;
  /** If set, the type is `quorum` and `singleActiveConsumer` is true. The other settings apply to each partition. */
  readonly partitions?: number;
  readonly deliveryLimit?: number;
  /** A stream's retention in RabbitMQ's own format, such as `7D`. */
  readonly maxAge?: string;
  readonly deadLetter?: DeadLetterSettings | false;
  readonly bindings: readonly BindingSettings[];
  readonly arguments: Arguments;
  /** The parking queue, which stores messages that failed permanently. Undefined with `parkIn: false`. */
  readonly parkIn: string | undefined;
  readonly consume: ConsumeSettings;
}

export type DeadLetterSettings = DeadLetterConfig;

export type AckMode = 'auto' | 'manual' | 'none';

export type StreamOffset = 'first' | 'last' | 'next' | number | Date;

export interface ConsumeSettings {
  readonly prefetch: number;
  readonly concurrency: number;
  readonly ack: AckMode;
  readonly retry: RetrySettings;
  readonly timeout: number;
  readonly contentType: string;
  readonly offset: StreamOffset;
  readonly stackTrace: boolean;
  readonly rateLimit?: RateLimitSettings;
  readonly breaker?: BreakerSettings;
}

/** A message waits `delays[n - 1]` after its nth failure, and is parked once the delays are used up. */
export interface RetrySettings {
  readonly delays: readonly number[];
  /** The fraction, from 0 to 1, by which each retry delay is randomly shortened or lengthened. */
  readonly jitter: number;
}

export interface RateLimitSettings {
  readonly max: number;
  readonly per: number;
}

export interface BreakerSettings {
  readonly failures: number;
  readonly within: number;
  readonly pause: number;
  readonly maxProbes?: number;
}
