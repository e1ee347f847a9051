import {
  type ConfigurableModuleAsyncOptions,
  ConfigurableModuleBuilder,
  type DynamicModule,
  Module,
  type Provider,
} from '@nestjs/common';
import { DiscoveryModule, DiscoveryService } from '@nestjs/core';
import { invalidConfig } from '../nest/check-options.js';
import { ConnectionRegistry } from '../nest/connection-registry.js';
import { Outbox } from '../outbox/outbox.js';
import { OutboxFeature } from '../outbox/outbox-feature.js';
import { Sagas } from './read/sagas.js';
import { isSagaClass } from './saga-definition.js';
import { findFeature, SagaFeature } from './saga-feature.js';
import { parseModuleOptions, type SagaModuleOptions } from './saga-options.js';

const OPTIONS = 'nestjs-warren:saga-options';

// The last two tokens are optional so that `createSagas` can give a clearer error than Nest when one is missing.
// `Outbox` is injected only to make Nest create the outbox first.
const SAGAS: Provider = {
  provide: Sagas,
  inject: [
    OPTIONS,
    DiscoveryService,
    ...[ConnectionRegistry, Outbox].map((token) => ({ token, optional: true })),
  ],
  useFactory: createSagas,
};

const { ConfigurableModuleClass } = new ConfigurableModuleBuilder<SagaModuleOptions>({
  optionsInjectionToken: OPTIONS,
})
  .setClassMethodName('forRoot')
  .setExtras({}, (definition) => ({
    ...definition,
    global: true,
    imports: [...(definition.imports ?? []), DiscoveryModule],
    providers: [...(definition.providers ?? []), SAGAS],
    exports: [Sagas],
  }))
  .build();

@Module({})
export class SagaModule {
  /** Runs the app's `@RabbitSaga` providers on the database and connection of `OutboxModule`, and provides `Sagas`. */
  static forRoot(options: SagaModuleOptions = {}): DynamicModule {
    return { ...ConfigurableModuleClass.forRoot(options), module: SagaModule };
  }

  /** Like `forRoot`, with options from `useFactory`, or from the `create()` of `useClass` or `useExisting`. */
  static forRootAsync(options: ConfigurableModuleAsyncOptions<SagaModuleOptions>): DynamicModule {
    return { ...ConfigurableModuleClass.forRootAsync(options), module: SagaModule };
  }
}

async function createSagas(
  options: SagaModuleOptions,
  discovery: DiscoveryService,
  connections: ConnectionRegistry | undefined,
): Promise<Sagas> {
  const found = findFeature(connections?.runtimes ?? [], OutboxFeature);
  if (!connections || !found) {
    const classes = discovery.getProviders().map(({ metatype }): unknown => metatype);
    const names = classes.filter(isSagaClass).map(({ name }) => name);
    throw invalidConfig(
      `${names.join(', ') || 'SagaModule'}: sagas need OutboxModule. Import OutboxModule.forRoot({ pool }) from nestjs-warren/outbox.`,
    );
  }
  const { runtime, feature: outbox } = found;
  if (findFeature([runtime], SagaFeature))
    throw invalidConfig('SagaModule is imported twice. It is global, so import it once.');
  const feature = new SagaFeature(runtime, outbox, parseModuleOptions(options));
  runtime.features.push(feature);
  // The tables are created before any lifecycle hook runs, as the outbox's are.
  if (outbox.settings.createTables) await connections.closeAllOnFailure(() => feature.prepare());
  return feature.sagas;
}
