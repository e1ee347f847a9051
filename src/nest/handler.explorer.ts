import { Inject, Injectable } from '@nestjs/common';
import { DiscoveryService, MetadataScanner, ModuleRef } from '@nestjs/core';
import { errorMessage, RabbitError } from '../util/errors.js';
import { checkEnhancers } from './check-enhancers.js';
import { ConnectionRegistry } from './connection-registry.js';
import { type HandlerMetadata, handlersOf } from './handler.decorators.js';
import { createInvoker } from './handler.invoker.js';
import { type InstanceWrapper, isSingleton } from './internals/container.js';

/** Finds the `@Subscribe` and `@RpcHandler` methods of all providers and controllers, and registers them. */
@Injectable()
export class HandlerExplorer {
  constructor(
    @Inject(DiscoveryService) private readonly discovery: DiscoveryService,
    @Inject(MetadataScanner) private readonly scanner: MetadataScanner,
    @Inject(ModuleRef) private readonly moduleRef: ModuleRef,
    @Inject(ConnectionRegistry) private readonly connections: ConnectionRegistry,
  ) {}

  /** Throws a single `INVALID_CONFIG` error that lists every misconfigured handler. */
  registerHandlers(): void {
    const problems = new Set<string>();
    for (const [prototype, wrapper] of this.wrappersByPrototype()) {
      for (const method of this.scanner.getAllMethodNames(prototype)) {
        for (const metadata of handlersOf(prototype, method)) {
          try {
            checkEnhancers(wrapper, prototype, method);
            this.register(wrapper, `${prototype.constructor.name}.${method}`, method, metadata);
          } catch (error) {
            problems.add(errorMessage(error));
          }
        }
      }
    }
    if (problems.size > 0) throw new RabbitError('INVALID_CONFIG', [...problems].join('\n'));
  }

  /** Keeps one provider per class, so that a class provided under several tokens has its handlers registered once. */
  private wrappersByPrototype(): Map<object, InstanceWrapper> {
    const wrappers = new Map<object, InstanceWrapper>();
    for (const wrapper of [...this.discovery.getProviders(), ...this.discovery.getControllers()]) {
      const prototype = prototypeOf(wrapper);
      if (!prototype || wrapper.isAlias) continue;
      // Prefer the class provider: a factory may just return an instance whose enhancers belong to another module.
      if (!wrappers.has(prototype) || !wrapper.isNotMetatype) wrappers.set(prototype, wrapper);
    }
    return wrappers;
  }

  private register(wrapper: InstanceWrapper, name: string, method: string, metadata: HandlerMetadata): void {
    const { queue, isRpc, options } = metadata;
    const { runtime, globalEnhancers } = this.connections.get(options.connection, name);
    const run = createInvoker(this.moduleRef, { wrapper, method, isRpc, globalEnhancers });
    runtime.consumers.register(queue, {
      name,
      options,
      run,
      responder: isRpc ? runtime.responder : undefined,
    });
  }
}

/** A request-scoped factory provider has no instance at start-up, so its class is taken from its token. */
function prototypeOf(wrapper: InstanceWrapper): object | null {
  const instance: unknown = wrapper.instance;
  if (typeof instance === 'object' && instance) return Object.getPrototypeOf(instance) as object | null;
  return typeof wrapper.token === 'function' && !isSingleton(wrapper)
    ? (wrapper.token.prototype as object)
    : null;
}
