import type { ConfigurableModuleAsyncOptions } from '@nestjs/common';
import type { RabbitConfig, TopologyConfig } from '../config/rabbit-config.js';
import type { Codec } from '../message/codecs.js';
import type { Middleware } from '../runtime/middleware.js';
import type { RabbitTransport } from '../runtime/transport-override.js';

export const ENHANCER_KINDS = ['guards', 'pipes', 'interceptors', 'filters'] as const;

export type EnhancerKind = (typeof ENHANCER_KINDS)[number];

/** The options that `RabbitModule`, `RabbitServer` and `RabbitClientProxy` have in common. */
export interface RabbitOptions {
  /** A YAML file in this package's format or in Spring's, relative to the working directory. A list is merged in order. */
  readonly file?: string | readonly string[];
  /** The configuration as an object, with the same keys as the YAML. It is merged over `file`. */
  readonly config?: RabbitConfig;
  /** Codecs by content type, such as `application/x-protobuf` or `image/*`. They override the built-in codecs. */
  readonly codecs?: Readonly<Record<string, Codec>>;
  /** A `MemoryBroker`, to run without RabbitMQ. The `connection` settings are then optional, and are not used. */
  readonly transport?: RabbitTransport;
  readonly middleware?: Middleware;
}

/** The options of `forRoot`, and the result of a `forRootAsync` factory. Either `file` or `config` is required. */
export interface RabbitModuleOptions extends RabbitOptions {
  /**
   * Which kinds of global enhancers apply to handlers. Default: `['pipes']`, because global guards and filters are
   * usually written for HTTP. Enhancers on a handler's own class or method always apply.
   */
  readonly globalEnhancers?: readonly EnhancerKind[];
}

export interface Named {
  /** Names an additional connection, whose services are injected with `@InjectRabbit(name)`. Default: `default`. */
  readonly name?: string;
}

/** The options of `forRootAsync`. One of `useFactory`, `useClass` and `useExisting` is required. */
export interface RabbitModuleAsyncOptions
  extends ConfigurableModuleAsyncOptions<RabbitModuleOptions>, Named {}

/** The interface that a `useClass` or `useExisting` provider of `forRootAsync` implements. */
export interface RabbitOptionsFactory {
  create(): RabbitModuleOptions | Promise<RabbitModuleOptions>;
}

/** The options of `forFeature`. */
export interface RabbitFeatureOptions {
  /** A YAML file with `exchanges` and `queues` only, relative to the working directory. A list is merged in order. */
  readonly file?: string | readonly string[];
  /** Exchanges and queues as an object, with the same keys as the YAML. It is merged over `file`. */
  readonly config?: TopologyConfig;
  /** The `name` of the connection to declare these exchanges and queues on. Default: the unnamed connection. */
  readonly connection?: string;
}

export const DEFAULT_CONNECTION = 'default';
