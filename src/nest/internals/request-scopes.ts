import { type ContextId, ContextIdFactory, type ModuleRef } from '@nestjs/core';
import { containerOf, type InstanceWrapper, isSingleton } from './container.js';
import { scopedGlobalEnhancers } from './enhancer-metadata.js';

/** Nest's private symbol for a request's context id. A proxy captures it when `getByRequest` reads that key. */
const CONTEXT_ID = ContextIdFactory.getByRequest(
  new Proxy({}, { get: (_, key) => key }),
) as unknown as symbol;

type EnhancerOwner = Pick<InstanceWrapper, 'getEnhancersMetadata'>;

interface Injector {
  loadPerContext(
    instance: unknown,
    module: unknown,
    collection: unknown,
    ...rest: unknown[]
  ): Promise<object>;
  loadEnhancersPerContext(wrapper: EnhancerOwner, ...rest: unknown[]): Promise<void>;
}

/** Instantiates request-scoped providers for one message, as Nest does for an HTTP request. */
export class RequestScopes {
  private readonly injector: Injector;

  constructor(private readonly moduleRef: ModuleRef) {
    const { injector } = moduleRef as unknown as { injector: Injector };
    // Nest attaches request-scoped global enhancers to every controller. Skip them: they may work only for HTTP.
    this.injector = Object.create(injector) as Injector;
    this.injector.loadEnhancersPerContext = (wrapper, ...rest): Promise<void> => {
      // Compare enhancers by token, because early releases of Nest 11 hold two wrappers for each of them.
      const globals = scopedGlobalEnhancers(containerOf(moduleRef).applicationConfig);
      const isGlobal = ({ token }: InstanceWrapper): boolean => globals.some((each) => each.token === token);
      const own = wrapper.getEnhancersMetadata()?.filter((enhancer) => !isGlobal(enhancer));
      return injector.loadEnhancersPerContext({ getEnhancersMetadata: () => own }, ...rest);
    };
  }

  open(request: object, wrapper: InstanceWrapper): ContextId {
    const contextId = ContextIdFactory.getByRequest(request);
    Object.defineProperty(request, CONTEXT_ID, { value: contextId });
    const injected = wrapper.isDependencyTreeDurable()
      ? contextId.payload
      : Object.assign(request, contextId.payload);
    this.moduleRef.registerRequestByContextId(injected, contextId);
    return contextId;
  }

  /** Resolves the provider's instance for one message, with its request-scoped dependencies and enhancers. */
  async resolve(wrapper: InstanceWrapper, contextId: ContextId): Promise<object> {
    if (isSingleton(wrapper)) return wrapper.instance as object;
    const { providers, controllers, injectables } = wrapper.host!;
    const collection = [providers, controllers, injectables].find(
      (all) => all.get(wrapper.token) === wrapper,
    );
    return this.injector.loadPerContext(wrapper.instance, wrapper.host, collection, contextId, wrapper);
  }
}
