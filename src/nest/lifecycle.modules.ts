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
import type { Runtime } from '../runtime/runtime.js';
import { ConnectionRegistry } from './connection-registry.js';
import { HandlerExplorer } from './handler.explorer.js';
import { setHookOrder } from './internals/container.js';
import { RabbitHealthIndicator } from './rabbit-health.indicator.js';
import { RabbitMonitor } from './rabbit-monitor.js';

/** Starts first and stops last, so that every other module can publish in any of its hooks. */
@Global()
@Module({
  imports: [DiscoveryModule],
  providers: [ConnectionRegistry, HandlerExplorer, RabbitMonitor, RabbitHealthIndicator],
  exports: [ConnectionRegistry, RabbitMonitor, RabbitHealthIndicator],
})
export class RabbitConnectionsModule implements OnModuleInit, OnApplicationShutdown {
  /** Nest 11 calls the start-up hooks of a microservice twice, when it is told to `init()`. */
  private starting: Promise<void> | undefined;

  constructor(
    @Inject(ModulesContainer) modules: ModulesContainer,
    @Inject(ConnectionRegistry) private readonly connections: ConnectionRegistry,
    @Inject(HandlerExplorer) private readonly explorer: HandlerExplorer,
  ) {
    setHookOrder(modules, RabbitConnectionsModule, 'outermost');
  }

  onModuleInit(): Promise<void> {
    return (this.starting ??= closeAllOnFailure(this.connections, async () => {
      this.connections.checkConnectionNames();
      this.explorer.registerHandlers();
      await forEachRuntime(this.connections, (runtime) => runtime.open());
    }));
  }

  onApplicationShutdown(): Promise<void> {
    return closeAll(this.connections);
  }
}

/** Starts last and stops first, so that a handler never meets a module that is not ready or already closed. */
@Module({})
export class RabbitConsumersModule implements OnApplicationBootstrap, OnModuleDestroy {
  private starting: Promise<void> | undefined;

  constructor(
    @Inject(ModulesContainer) modules: ModulesContainer,
    @Inject(ConnectionRegistry) private readonly connections: ConnectionRegistry,
  ) {
    setHookOrder(modules, RabbitConsumersModule, 'innermost');
  }

  onApplicationBootstrap(): Promise<void> {
    return (this.starting ??= closeAllOnFailure(this.connections, () =>
      forEachRuntime(this.connections, (runtime) => runtime.startConsuming()),
    ));
  }

  onModuleDestroy(): Promise<void> {
    return forEachRuntime(this.connections, (runtime) => runtime.drain());
  }
}

async function forEachRuntime(
  { runtimes }: ConnectionRegistry,
  step: (runtime: Runtime) => Promise<void>,
): Promise<void> {
  await Promise.all(runtimes.map(step));
}

async function closeAll(connections: ConnectionRegistry): Promise<void> {
  await forEachRuntime(connections, (runtime) => runtime.close());
  connections.events.complete();
}

/** Nest calls no shutdown hook after a failed start, and an open socket would keep the process alive. */
export async function closeAllOnFailure(
  connections: ConnectionRegistry,
  start: () => Promise<void>,
): Promise<void> {
  try {
    await start();
  } catch (error) {
    await closeAll(connections);
    throw error;
  }
}
