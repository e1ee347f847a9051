import { Inject, Injectable } from '@nestjs/common';
import { DiscoveryService, MetadataScanner, ModuleRef } from '@nestjs/core';
import type { Handler } from '../consuming/handlers/handler.js';
import { errorMessage, RabbitError } from '../util/errors.js';
import { checkEnhancers } from './check-enhancers.js';
import { ConnectionRegistry } from './connection-registry.js';
import { type HandlerMetadata, handlersOf } from './handler.decorators.js';
import { type InstanceWrapper, isSingleton } from './internals/container.js';
import { createInvoker } from './handler.invoker.js';

/** Finds the decorated methods of all providers and controllers, and hands them to their connections. */
@Injectable()
export class HandlerExplorer {
  constructor(
    @Inject(DiscoveryService) private readonly discovery: DiscoveryService,
    @Inject(MetadataScanner) private readonly scanner: MetadataScanner,
    @Inject(ModuleRef) private readonly moduleRef: ModuleRef,
    @Inject(ConnectionRegistry) private readonly connections: ConnectionRegistry,
  ) {}

  /** Throws one `INVALID_CONFIG` for all handlers that cannot work. */
  registerHandlers(): void {
    const problems = new Set<string>();
    for (const [prototype, host] of this.wrappersByPrototype()) {
      for (const method of this.scanner.getAllMethodNames(prototype)) {
        for (const metadata of handlersOf(prototype, method)) {
          try {
            checkEnhancers(host, prototype, method);
            this.register(host, `${prototype.constructor.name}.${method}`, method, metadata);
          } catch (error) {
            problems.add(errorMessage(error));
          }
        }
      }
    }
    if (problems.size > 0) throw new RabbitError('INVALID_CONFIG', [...problems].join('\n'));
  }

  /** By class, since one may be provided under several tokens, or in several modules. */
  private wrappersByPrototype(): Map<object, InstanceWrapper> {
    const hosts = new Map<object, InstanceWrapper>();
    for (const host of [...this.discovery.getProviders(), ...this.discovery.getControllers()]) {
      const prototype = prototypeOf(host);
      if (!prototype || host.isAlias) continue;
      // A factory may only pass on an instance whose enhancers belong to another module.
      if (!hosts.has(prototype) || !host.isNotMetatype) hosts.set(prototype, host);
    }
    return hosts;
  }

  private register(
    host: InstanceWrapper,
    name: string,
    method: string,
    { queue, isRpc: answers, options }: HandlerMetadata,
  ): void {
    const { runtime, globalEnhancers } = this.connections.get(options.connection, name);
    const handler: Handler = {
      name,
      options,
      run: createInvoker(this.moduleRef, { wrapper: host, method, isRpc: answers, globalEnhancers }),
      responder: answers ? runtime.responder : undefined,
    };
    runtime.consumers.register(queue, handler);
  }
}

/** A scoped factory has made nothing yet, so only its token can tell what it makes. */
function prototypeOf(host: InstanceWrapper): object | null {
  const instance: unknown = host.instance;
  if (typeof instance === 'object' && instance) return Object.getPrototypeOf(instance) as object | null;
  return typeof host.token === 'function' && !isSingleton(host) ? (host.token.prototype as object) : null;
}
