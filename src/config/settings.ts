/**
 * A configuration after checking: defaults applied, durations in milliseconds, and every reference to an
 * exchange or a queue turned from its key into its name on the broker.
 */
export interface Settings {
  readonly connection: ConnectionSettings;
  readonly declare: boolean;
  readonly prefix: string;
  readonly publish: PublishSettings;
  readonly rpc: { readonly timeout: number };
  readonly shutdown: { readonly timeout: number };
  /** Delays are rounded up to a multiple of `precision`. */
  readonly delays: { readonly precision: number };
  readonly limits: { readonly messageBytes: number };
  readonly exchanges: readonly ExchangeSettings[];
  readonly queues: readonly QueueSettings[];
}

export interface ConnectionSettings {
  readonly nodes: readonly BrokerNode[];
  readonly tls?: TlsSettings;
  readonly heartbeat: number;
  readonly connectTimeout: number;
  readonly waitForBroker: boolean;
}

/** One node's address and login, with nothing escaped. */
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

/** One binding: a list of routing keys in the file gives one of these for each. */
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
  /** Its own setting, or else the top-level one. */
  readonly declare: boolean;
  readonly type: string;
  readonly durable: boolean;
  readonly autoDelete: boolean;
  readonly internal: boolean;
  readonly alternateExchange?: string;
  /** The exchanges that this one receives from. */
  readonly bindings: readonly BindingSettings[];
  readonly arguments: Arguments;
}

export type QueueType = 'classic' | 'quorum' | 'stream';

export interface QueueSettings {
  readonly key: string;
  readonly name: string;
  /** Its own setting, or else the top-level one. */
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
  readonly deliveryLimit?: number;
  /** As the broker takes it, such as `7D`. */
  readonly maxAge?: string;
  readonly deadLetter?: DeadLetterSettings | false;
  readonly bindings: readonly BindingSettings[];
  readonly arguments: Arguments;
  /** The name of its parking queue. Undefined with `parkIn: false`. */
  readonly parkIn: string | undefined;
  readonly consume: ConsumeSettings;
}

export interface DeadLetterSettings {
  readonly exchange: string;
  readonly routingKey?: string;
  readonly strategy?: 'at-most-once' | 'at-least-once';
}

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

/** Every form of `retry` comes down to a list: the nth failure waits `delays[n - 1]`, and the next parks. */
export interface RetrySettings {
  readonly delays: readonly number[];
  /** From 0 to 1: the share of a delay by which it may be shorter or longer. */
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
