import {
  type ConfigurableModuleAsyncOptions,
  ConfigurableModuleBuilder,
  type DynamicModule,
  Inject,
  Module,
  type OnApplicationBootstrap,
  type OnApplicationShutdown,
  type OnModuleDestroy,
  type OnModuleInit,
  Optional,
  type Provider,
} from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { invalidConfig } from '../nest/check-options.js';
import { ConnectionRegistry } from '../nest/connection-registry.js';
import { getRabbitToken } from '../nest/inject-rabbit.decorator.js';
import { closeAllOnFailure } from '../nest/lifecycle.modules.js';
import { setHookOrder } from '../nest/internals/container.js';
import { Inbox } from './inbox.js';
import { Outbox } from './outbox.js';
import { parseOutboxOptions, type OutboxModuleOptions } from './outbox-options.js';
import { OutboxFeature } from './outbox-feature.js';

const OPTIONS = 'nestjs-warren:outbox-options';

interface OnConnection {
  /** The `name` of the connection to publish on, where that is not the default one. */
  readonly connection?: string;
}

const { ConfigurableModuleClass } = new ConfigurableModuleBuilder<OutboxModuleOptions>({
  optionsInjectionToken: OPTIONS,
})
  .setClassMethodName('forRoot')
  .setExtras<OnConnection>({ connection: undefined }, (definition, { connection }) => ({
    ...definition,
    global: true,
    providers: [...(definition.providers ?? []), ...outboxProviders(connection)],
    exports: [Outbox, Inbox],
  }))
  .build();

@Module({})
export class OutboxModule {
  /** Provides `Outbox` and `Inbox`, prepares their tables, and runs the relay. The module is global. */
  static forRoot(options: OutboxModuleOptions & OnConnection): DynamicModule {
    return withLifecycle(ConfigurableModuleClass.forRoot(options));
  }

  /** As `forRoot`, with options from `useFactory`, or from the `create()` of `useClass` or `useExisting`. */
  static forRootAsync(
    options: ConfigurableModuleAsyncOptions<OutboxModuleOptions> & OnConnection,
  ): DynamicModule {
    return withLifecycle(ConfigurableModuleClass.forRootAsync(options));
  }
}

/** Starts after the app's own modules and stops before them, so that they can migrate, and end the pool, in any hook. */
class Lifecycle implements OnModuleInit, OnApplicationBootstrap, OnModuleDestroy, OnApplicationShutdown {
  constructor(
    @Inject(ModulesContainer) modules: ModulesContainer,
    // `createRuntime` explains a missing one better than Nest would.
    @Optional() @Inject(ConnectionRegistry) private readonly connections: ConnectionRegistry,
    @Inject(OutboxFeature) private readonly runtime: OutboxFeature,
  ) {
    setHookOrder(modules, OutboxModule, 'innermost');
  }

  onModuleInit(): Promise<void> {
    return closeAllOnFailure(this.connections, () => this.runtime.prepare());
  }

  onApplicationBootstrap(): void {
    this.runtime.start();
  }

  onModuleDestroy(): Promise<void> {
    return this.runtime.stop();
  }

  onApplicationShutdown(): void {
    this.runtime.close();
  }
}

function withLifecycle(definition: DynamicModule): DynamicModule {
  return { ...definition, module: OutboxModule, providers: [...(definition.providers ?? []), Lifecycle] };
}

function outboxProviders(connection: string | undefined): Provider[] {
  const optional = [ConnectionRegistry, getRabbitToken(connection)].map((token) => ({
    token,
    optional: true,
  }));
  return [
    {
      provide: OutboxFeature,
      // The client is asked for only so that its connection is made first.
      inject: [OPTIONS, ...optional],
      useFactory: (options: OutboxModuleOptions, connections?: ConnectionRegistry): Promise<OutboxFeature> =>
        createFeature(options, connections, connection),
    },
    { provide: Outbox, inject: [OutboxFeature], useFactory: ({ outbox }: OutboxFeature): Outbox => outbox },
    { provide: Inbox, inject: [OutboxFeature], useFactory: ({ inbox }: OutboxFeature): Inbox => inbox },
  ];
}

async function createFeature(
  options: OutboxModuleOptions,
  connections: ConnectionRegistry | undefined,
  connection: string | undefined,
): Promise<OutboxFeature> {
  if (!connections) throw invalidConfig('OutboxModule needs RabbitModule.forRoot. Import that too.');
  if (connections.outbox)
    throw invalidConfig('OutboxModule is imported twice. It is global, so import it once.');
  const runtime = new OutboxFeature(
    connections.get(connection, 'OutboxModule').runtime,
    parseOutboxOptions(options),
  );
  connections.outbox = runtime;
  // Early, so that any hook can write. Tables that a migration makes are checked once that has had its turn.
  if (runtime.settings.createTables) await closeAllOnFailure(connections, () => runtime.prepare());
  return runtime;
}
