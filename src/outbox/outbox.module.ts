import {
  type ConfigurableModuleAsyncOptions,
  ConfigurableModuleBuilder,
  type DynamicModule,
  Module,
  type Provider,
} from '@nestjs/common';
import { invalidConfig } from '../nest/check-options.js';
import { ConnectionRegistry } from '../nest/connection-registry.js';
import { getRabbitToken } from '../nest/inject-rabbit.decorator.js';
import { Inbox } from './inbox.js';
import { Outbox } from './outbox.js';
import { OutboxFeature } from './outbox-feature.js';
import { type OutboxModuleOptions, parseOutboxOptions } from './outbox-options.js';

const OPTIONS = 'nestjs-warren:outbox-options';

interface OnConnection {
  /** The `name` of the `RabbitModule` connection to publish on. Default: the unnamed connection. */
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
    return { ...ConfigurableModuleClass.forRoot(options), module: OutboxModule };
  }

  /** Like `forRoot`, with options from `useFactory`, or from the `create()` of `useClass` or `useExisting`. */
  static forRootAsync(
    options: ConfigurableModuleAsyncOptions<OutboxModuleOptions> & OnConnection,
  ): DynamicModule {
    return { ...ConfigurableModuleClass.forRootAsync(options), module: OutboxModule };
  }
}

function outboxProviders(connection: string | undefined): Provider[] {
  // Both tokens are optional so that `createFeature` can give a clearer error than Nest when one is missing.
  // `RabbitClient` is injected only to make Nest register its connection first.
  const tokens = [ConnectionRegistry, getRabbitToken(connection)];
  return [
    {
      provide: OutboxFeature,
      inject: [OPTIONS, ...tokens.map((token) => ({ token, optional: true }))],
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
  if (connections.runtimes.some(({ features }) => features.some((each) => each instanceof OutboxFeature)))
    throw invalidConfig('OutboxModule is imported twice. It is global, so import it once.');
  const { runtime } = connections.get(connection, 'OutboxModule');
  const feature = new OutboxFeature(runtime, parseOutboxOptions(options));
  runtime.features.push(feature);
  // The tables are created before any lifecycle hook runs, so that every hook can write to the outbox.
  if (feature.settings.createTables) await connections.closeAllOnFailure(() => feature.prepare());
  return feature;
}
