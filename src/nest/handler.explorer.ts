import { Inject, Injectable } from '@nestjs/common';
import { DiscoveryService, MetadataScanner, ModuleRef } from '@nestjs/core';
import { payloadSchemaOf } from '../message/contract.js';
import { CLASS_VALIDATOR_VENDOR } from '../message/schema-validation.js';
import { errorMessage, RabbitError } from '../util/errors.js';
import { batchValidationWarning } from './batch-validation-warning.js';
import { checkClassEnhancers, checkEnhancers } from './check-enhancers.js';
import { type ClassHandler, classHandlersOf } from './class-handlers.js';
import { ConnectionRegistry } from './connection-registry.js';
import { type HandlerMetadata, handlersOf } from './handler.decorators.js';
import { createInvoker } from './handler.invoker.js';
import { type InstanceWrapper, isSingleton } from './internals/container.js';
import { Enhancers } from './internals/enhancers.js';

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
    const check = (step: () => void): void => {
      try {
        step();
      } catch (error) {
        problems.add(errorMessage(error));
      }
    };
    for (const [prototype, wrapper] of this.wrappersByPrototype()) {
      for (const method of this.scanner.getAllMethodNames(prototype)) {
        for (const metadata of handlersOf(prototype, method)) {
          check(() => {
            checkEnhancers(wrapper, prototype, method);
            this.register(wrapper, prototype, method, metadata);
          });
        }
      }
      check(() => {
        for (const handler of classHandlersOf(prototype, this.connections.runtimes))
          check(() => this.registerClassHandler(wrapper, prototype, handler));
      });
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

  private registerClassHandler(wrapper: InstanceWrapper, prototype: object, handler: ClassHandler): void {
    const { methods, queue, connection, options } = handler;
    for (const method of methods) checkClassEnhancers(wrapper, prototype, method);
    const metadata = { queue, isRpc: false, options: { ...options, connection } };
    this.register(wrapper, prototype, methods[0]!, metadata, handler);
  }

  private register(
    wrapper: InstanceWrapper,
    prototype: object,
    method: string,
    metadata: HandlerMetadata,
    { call, messageType }: Partial<ClassHandler> = {},
  ): void {
    const name = `${prototype.constructor.name}.${method}`;
    const { queue, isRpc, options } = metadata;
    const { runtime, globalEnhancers } = this.connections.get(options.connection, name);
    const enhancers = new Enhancers(this.moduleRef, wrapper, globalEnhancers);
    const run = createInvoker(this.moduleRef, { wrapper, method, isRpc, enhancers, call });
    runtime.consumers.register(queue, {
      name,
      options,
      run,
      messageType,
      responder: isRpc ? runtime.responder : undefined,
    });

    const schema = options.message ? payloadSchemaOf(options.message) : options.schema;
    // The pipe would run each `@Transform` a second time, and could turn the instance back into a plain object.
    if (schema?.['~standard'].vendor === CLASS_VALIDATOR_VENDOR) enhancers.skipGlobalValidationPipe();
    // The first method's parameter type says nothing about the payload of another method, or of a saga's timeout.
    if (schema && call) enhancers.skipGlobalValidationPipe();
    if (!options.batch || schema) return;
    const reason = batchValidationWarning(name, enhancers.pipesOf(prototype, method));
    if (reason) runtime.report({ type: 'consumer.warning', queue, reason });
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
