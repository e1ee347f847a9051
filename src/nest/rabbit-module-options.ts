import type { RabbitConfig, TopologyConfig } from '../config/rabbit-config.js';
import type { ConsumeMiddleware } from '../consuming/handler.js';
import type { Codec } from '../message/codecs.js';
import type { PublishMiddleware } from '../publishing/publish-options.js';
import type { RabbitEvent } from '../runtime/events.js';

export type EnhancerKind = 'guards' | 'pipes' | 'interceptors' | 'filters';

/** What a connection is made from. */
export interface RabbitOptions {
  /** A YAML file, ours or Spring's, relative to the working directory. */
  readonly file?: string;
  /** The YAML's shape, merged over `file`. */
  readonly config?: RabbitConfig;
  /** By content type, such as `application/x-protobuf` or `image/*`. They come before the built-in ones. */
  readonly codecs?: Readonly<Record<string, Codec>>;
  /** In each list, the first is the outermost. */
  readonly middleware?: {
    readonly publish?: readonly PublishMiddleware[];
    readonly consume?: readonly ConsumeMiddleware[];
    /** Told of each event of this connection, such as a retry or a park. What one throws is ignored. */
    readonly events?: readonly ((event: RabbitEvent) => void)[];
  };
}

export interface RabbitModuleOptions extends RabbitOptions {
  /**
   * The app-wide enhancers that apply to handlers. By default only pipes, since app-wide guards and filters are
   * nearly always written for HTTP. Those on a handler's class or method always apply.
   */
  readonly globalEnhancers?: readonly EnhancerKind[];
}

export interface RabbitFeatureOptions {
  readonly file?: string;
  readonly config?: TopologyConfig;
  /** The `name` of the connection that they belong to. */
  readonly connection?: string;
}

export const DEFAULT_CONNECTION = 'default';
