import { ConfigurableModuleBuilder, type DynamicModule, Module, type Provider } from '@nestjs/common';
import type { Runtime } from '../runtime/runtime.js';
import { checkFeatureOptions, checkRootOptions, invalidConfig } from './check-options.js';
import { ConnectionRegistry, FEATURE_OPTIONS } from './connection-registry.js';
import { CONNECTION_SERVICES, getRabbitToken } from './inject-rabbit.decorator.js';
import { RabbitConnectionsModule, RabbitConsumersModule } from './lifecycle.modules.js';
import {
  DEFAULT_CONNECTION,
  type Named,
  type RabbitFeatureOptions,
  type RabbitModuleAsyncOptions,
  type RabbitModuleOptions,
} from './rabbit-module-options.js';

const OPTIONS = 'nestjs-warren:options';
const RUNTIME = 'nestjs-warren:runtime';

const { ConfigurableModuleClass } = new ConfigurableModuleBuilder<RabbitModuleOptions>({
  optionsInjectionToken: OPTIONS,
})
  .setClassMethodName('forRoot')
  .setExtras<Named>({ name: undefined }, (definition, { name = DEFAULT_CONNECTION }) =>
    withServices(definition, name),
  )
  .build();

@Module({})
class RabbitFeatureModule {}

/** Provides `RabbitClient`, `RabbitConsumers`, `RabbitAdmin`, `RabbitMonitor` and `RabbitHealthIndicator`. */
@Module({})
export class RabbitModule {
  /**
   * Registers a connection, as a global module. It connects and declares the topology before any other module's hooks,
   * starts the handlers after all of them, and waits for running handlers before any module shuts down. To shut down
   * gracefully on SIGTERM, call `app.enableShutdownHooks()`.
   *
   * Start-up fails with `INVALID_CONFIG`, `TOPOLOGY_MISMATCH`, `CONNECTION_FAILED` or `ACCESS_REFUSED`.
   */
  static forRoot(options: RabbitModuleOptions & Named): DynamicModule {
    checkRootOptions(options);
    return { ...ConfigurableModuleClass.forRoot(options), module: RabbitModule };
  }

  /** Like `forRoot`, with options from `useFactory`, or from the `create()` of `useClass` or `useExisting`. */
  static forRootAsync(options: RabbitModuleAsyncOptions): DynamicModule {
    if (!(options.useFactory ?? options.useClass ?? options.useExisting))
      throw invalidConfig('RabbitModule.forRootAsync needs useFactory, useClass or useExisting.');
    return { ...ConfigurableModuleClass.forRootAsync(options), module: RabbitModule };
  }

  /** Adds a feature module's own exchanges and queues. They are validated and declared with those of `forRoot`. */
  static forFeature(options: RabbitFeatureOptions): DynamicModule {
    checkFeatureOptions(options);
    return { module: RabbitFeatureModule, providers: [{ provide: FEATURE_OPTIONS, useValue: options }] };
  }
}

function withServices(definition: DynamicModule, name: string): DynamicModule {
  const runtime: Provider = {
    provide: RUNTIME,
    inject: [ConnectionRegistry, OPTIONS],
    useFactory: (connections: ConnectionRegistry, options: RabbitModuleOptions): Runtime =>
      connections.add(name, options),
  };
  const services = CONNECTION_SERVICES.map((Service) => ({
    provide: getRabbitToken(name, Service),
    inject: [RUNTIME],
    useFactory: (instance: Runtime): unknown => new Service(instance),
  }));
  return {
    ...definition,
    global: true,
    imports: [...(definition.imports ?? []), RabbitConnectionsModule, RabbitConsumersModule],
    providers: [...(definition.providers ?? []), runtime, ...services],
    exports: services.map(({ provide }) => provide),
  };
}
