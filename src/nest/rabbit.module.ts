import {
  type ConfigurableModuleAsyncOptions,
  ConfigurableModuleBuilder,
  type DynamicModule,
  Module,
  type Provider,
} from '@nestjs/common';
import type { Runtime } from '../runtime/runtime.js';
import { Connections, FEATURE_OPTIONS } from './connections.js';
import { CONNECTION_SERVICES, getRabbitToken } from './inject-rabbit.decorator.js';
import { RabbitConnectionsModule, RabbitConsumersModule } from './lifecycle.modules.js';
import {
  DEFAULT_CONNECTION,
  type RabbitFeatureOptions,
  type RabbitModuleOptions,
} from './rabbit-module-options.js';

const OPTIONS = 'nestjs-warren:options';
const RUNTIME = 'nestjs-warren:runtime';

interface Named {
  /** For a second broker. Its services are injected with `@InjectRabbit(name)`. */
  readonly name?: string;
}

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

@Module({})
export class RabbitModule {
  /** Connects at start-up, declares the topology, and runs the app's handlers. The module is global. */
  static forRoot(options: RabbitModuleOptions & Named): DynamicModule {
    return { ...ConfigurableModuleClass.forRoot(options), module: RabbitModule };
  }

  /** As `forRoot`, with options from `useFactory`, or from the `create()` of `useClass` or `useExisting`. */
  static forRootAsync(options: ConfigurableModuleAsyncOptions<RabbitModuleOptions> & Named): DynamicModule {
    return { ...ConfigurableModuleClass.forRootAsync(options), module: RabbitModule };
  }

  /** A feature module's own exchanges and queues. They are checked and declared with those of `forRoot`. */
  static forFeature(options: RabbitFeatureOptions): DynamicModule {
    return { module: RabbitFeatureModule, providers: [{ provide: FEATURE_OPTIONS, useValue: options }] };
  }
}

function withServices(definition: DynamicModule, name: string): DynamicModule {
  const runtime: Provider = {
    provide: RUNTIME,
    inject: [Connections, OPTIONS],
    useFactory: (connections: Connections, options: RabbitModuleOptions): Runtime =>
      connections.add(name, options),
  };
  const services = CONNECTION_SERVICES.map((Service) => ({
    provide: getRabbitToken(name, Service),
    inject: [RUNTIME],
    useFactory: (core: Runtime): unknown => new Service(core),
  }));
  return {
    ...definition,
    global: true,
    imports: [...(definition.imports ?? []), RabbitConnectionsModule, RabbitConsumersModule],
    providers: [...(definition.providers ?? []), runtime, ...services],
    exports: services.map(({ provide }) => provide),
  };
}
