import { type ContextId, ContextIdFactory, type ModuleRef } from '@nestjs/core';
import { scopedGlobalEnhancers } from './enhancer-metadata.js';
import { containerOf, type InstanceWrapper, isSingleton } from './container.js';

/** Where a request keeps its context id. Nest does not export the symbol, but it is the first thing that it reads. */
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

/** Makes request-scoped providers for one message, as Nest does for a request. */
export class RequestScopes {
  private readonly injector: Injector;

  constructor(private readonly moduleRef: ModuleRef) {
    const { injector } = moduleRef as unknown as { injector: Injector };
    // Nest ties scoped app-wide enhancers to every controller, and one for HTTP may not survive being made here.
    this.injector = Object.create(injector) as Injector;
    this.injector.loadEnhancersPerContext = (wrapper, ...rest): Promise<void> => {
      // By token, since the first releases of Nest 11 hold each of them twice.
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

  /** The instance of `host` for one message, with its scoped dependencies and its own enhancers. */
  async resolve(wrapper: InstanceWrapper, contextId: ContextId): Promise<object> {
    if (isSingleton(wrapper)) return wrapper.instance as object;
    const { providers, controllers, injectables } = wrapper.host!;
    const collection = [providers, controllers, injectables].find(
      (all) => all.get(wrapper.token) === wrapper,
    );
    return this.injector.loadPerContext(wrapper.instance, wrapper.host, collection, contextId, wrapper);
  }
}
