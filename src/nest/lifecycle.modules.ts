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
import { Connections } from './connections.js';
import { HandlerExplorer } from './handler.explorer.js';
import { setHookOrder } from './internals/modules.js';
import { RabbitHealthIndicator } from './rabbit-health.indicator.js';
import { RabbitMonitor } from './rabbit-monitor.js';

/** Starts first and stops last, so that every other module can publish in any of its hooks. */
@Global()
@Module({
  imports: [DiscoveryModule],
  providers: [Connections, HandlerExplorer, RabbitMonitor, RabbitHealthIndicator],
  exports: [Connections, RabbitMonitor, RabbitHealthIndicator],
})
export class RabbitConnectionsModule implements OnModuleInit, OnApplicationShutdown {
  /** Nest 11 calls the start-up hooks of a microservice twice, when it is told to `init()`. */
  private starting: Promise<void> | undefined;

  constructor(
    @Inject(ModulesContainer) modules: ModulesContainer,
    @Inject(Connections) private readonly connections: Connections,
    @Inject(HandlerExplorer) private readonly explorer: HandlerExplorer,
  ) {
    setHookOrder(modules, RabbitConnectionsModule, 'outermost');
  }

  onModuleInit(): Promise<void> {
    return (this.starting ??= closeAllOnFailure(this.connections, async () => {
      this.connections.checkFeatures();
      this.explorer.registerHandlers();
      await onEach(this.connections, (runtime) => runtime.open());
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
    @Inject(Connections) private readonly connections: Connections,
  ) {
    setHookOrder(modules, RabbitConsumersModule, 'innermost');
  }

  onApplicationBootstrap(): Promise<void> {
    return (this.starting ??= closeAllOnFailure(this.connections, () =>
      onEach(this.connections, (runtime) => runtime.startConsuming()),
    ));
  }

  onModuleDestroy(): Promise<void> {
    return onEach(this.connections, (runtime) => runtime.drain());
  }
}

async function onEach({ runtimes }: Connections, step: (runtime: Runtime) => Promise<void>): Promise<void> {
  await Promise.all(runtimes.map(step));
}

async function closeAll(connections: Connections): Promise<void> {
  await onEach(connections, (runtime) => runtime.close());
  connections.events.complete();
}

/** Nest calls no shutdown hook after a failed start, and an open socket would keep the process alive. */
export async function closeAllOnFailure(connections: Connections, start: () => Promise<void>): Promise<void> {
  try {
    await start();
  } catch (error) {
    await closeAll(connections);
    throw error;
  }
}
