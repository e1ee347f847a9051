import {
  Global,
  Inject,
  Module,
  type OnApplicationBootstrap,
  type OnApplicationShutdown,
  type OnModuleDestroy,
  type OnModuleInit,
} from '@nestjs/common';
import { DiscoveryModule, ModulesContainer } from '@nestjs/core';
import { ConnectionRegistry } from './connection-registry.js';
import { HandlerExplorer } from './handler.explorer.js';
import { setHookOrder } from './internals/container.js';
import { RabbitHealthIndicator } from './rabbit-health.indicator.js';
import { RabbitMonitor } from './rabbit-monitor.js';

/** Connects before all other modules start and disconnects after they stop, so that every hook can publish. */
@Global()
@Module({
  imports: [DiscoveryModule],
  providers: [ConnectionRegistry, HandlerExplorer, RabbitMonitor, RabbitHealthIndicator],
  exports: [ConnectionRegistry, RabbitMonitor, RabbitHealthIndicator],
})
export class RabbitConnectionsModule implements OnModuleInit, OnApplicationShutdown {
  /** Makes start-up run once, because Nest 11 calls a microservice's start-up hooks twice after `init()`. */
  private starting: Promise<void> | undefined;

  constructor(
    @Inject(ModulesContainer) modules: ModulesContainer,
    @Inject(ConnectionRegistry) private readonly connections: ConnectionRegistry,
    @Inject(HandlerExplorer) private readonly explorer: HandlerExplorer,
  ) {
    setHookOrder(modules, RabbitConnectionsModule, 'outermost');
  }

  onModuleInit(): Promise<void> {
    return (this.starting ??= this.connections.closeAllOnFailure(async () => {
      this.connections.checkConnectionNames();
      this.explorer.registerHandlers();
      await this.connections.forEachRuntime((runtime) => runtime.open());
    }));
  }

  onApplicationShutdown(): Promise<void> {
    return this.connections.closeAll();
  }
}

/** Starts consumers and features after all other modules and stops them first, so their dependencies are ready. */
@Module({})
export class RabbitConsumersModule implements OnModuleInit, OnApplicationBootstrap, OnModuleDestroy {
  private starting: Promise<void> | undefined;

  constructor(
    @Inject(ModulesContainer) modules: ModulesContainer,
    @Inject(ConnectionRegistry) private readonly connections: ConnectionRegistry,
  ) {
    setHookOrder(modules, RabbitConsumersModule, 'innermost');
  }

  onModuleInit(): Promise<void> {
    const { connections } = this;
    return connections.closeAllOnFailure(() => connections.forEachRuntime((each) => each.prepareFeatures()));
  }

  onApplicationBootstrap(): Promise<void> {
    return (this.starting ??= this.connections.closeAllOnFailure(() =>
      this.connections.forEachRuntime((runtime) => runtime.startConsuming()),
    ));
  }

  onModuleDestroy(): Promise<void> {
    return this.connections.forEachRuntime((runtime) => runtime.drain());
  }
}
