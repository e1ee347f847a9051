import type { ConfigurableModuleAsyncOptions } from '@nestjs/common';
import type { RabbitConfig, TopologyConfig } from '../config/rabbit-config.js';
import type { Codec } from '../message/codecs.js';
import type { Middleware } from '../runtime/middleware.js';
import type { RabbitTransport } from '../runtime/transport-override.js';

export const ENHANCER_KINDS = ['guards', 'pipes', 'interceptors', 'filters'] as const;

export type EnhancerKind = (typeof ENHANCER_KINDS)[number];

/** What a connection is made from. */
export interface RabbitOptions {
  /** A YAML file, ours or Spring's, relative to the working directory. */
  readonly file?: string;
  /** The YAML's shape, merged over `file`. */
  readonly config?: RabbitConfig;
  /** By content type, such as `application/x-protobuf` or `image/*`. They come before the built-in ones. */
  readonly codecs?: Readonly<Record<string, Codec>>;
  /** A `MemoryBroker`, to run without RabbitMQ. No `connection` is needed then, and none is dialled. */
  readonly transport?: RabbitTransport;
  readonly middleware?: Middleware;
}

/** The options of `forRoot`, and what a factory gives `forRootAsync`. One of `file` and `config` is needed. */
export interface RabbitModuleOptions extends RabbitOptions {
  /**
   * The app-wide enhancers that apply to handlers. By default only pipes, since app-wide guards and filters are
   * nearly always written for HTTP. Those on a handler's class or method always apply.
   */
  readonly globalEnhancers?: readonly EnhancerKind[];
}

export interface Named {
  /** For a second broker. Its services are injected with `@InjectRabbit(name)`. By default `default`. */
  readonly name?: string;
}

/** The options of `forRootAsync`: one of `useFactory`, `useClass` and `useExisting`, with what it needs. */
export interface RabbitModuleAsyncOptions
  extends ConfigurableModuleAsyncOptions<RabbitModuleOptions>, Named {}

/** What the class of `useClass` or `useExisting` implements. */
export interface RabbitOptionsFactory {
  create(): RabbitModuleOptions | Promise<RabbitModuleOptions>;
}

/** The options of `forFeature`. */
export interface RabbitFeatureOptions {
  /** A YAML file with `exchanges` and `queues` only, relative to the working directory. */
  readonly file?: string;
  /** The same shape, merged over `file`. */
  readonly config?: TopologyConfig;
  /** The `name` of the connection that they belong to. By default, the one without a name. */
  readonly connection?: string;
}

export const DEFAULT_CONNECTION = 'default';
