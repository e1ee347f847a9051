import { type ContextId, ContextIdFactory, type ModuleRef } from '@nestjs/core';
import { scopedGlobalEnhancers } from './enhancer-metadata.js';
import { containerOf, type InstanceWrapper, isSingleton } from './container.js';

/** Where a request keeps its context id. Nest does not export the symbol, but it is the first thing that it reads. */
const CONTEXT_ID = ContextIdFactory.getByRequest(
  new Proxy({}, { get: (_, key) => key }),
) as unknown as symbol;

interface Injector {
  loadPerContext(
    instance: unknown,
    module: unknown,
    among: unknown,
    id: ContextId,
    host: InstanceWrapper,
  ): Promise<object>;
  loadEnhancersPerContext(
    host: Pick<InstanceWrapper, 'getEnhancersMetadata'>,
    ...rest: unknown[]
  ): Promise<void>;
}

/** Makes request-scoped providers for one message, as Nest does for a request. */
export class RequestScopes {
  private readonly injector: Injector;

  constructor(private readonly moduleRef: ModuleRef) {
    const { injector } = moduleRef as unknown as { injector: Injector };
    // Nest ties scoped app-wide enhancers to every controller, and one for HTTP may not survive being made here.
    this.injector = Object.create(injector) as Injector;
    this.injector.loadEnhancersPerContext = (host, ...rest): Promise<void> => {
      // By token, since the first releases of Nest 11 hold each of them twice.
      const appWide = scopedGlobalEnhancers(containerOf(moduleRef).applicationConfig).map(
        ({ token }) => token,
      );
      const own = host.getEnhancersMetadata()?.filter(({ token }) => !appWide.includes(token));
      return injector.loadEnhancersPerContext({ getEnhancersMetadata: () => own }, ...rest);
    };
  }

  open(request: object, host: InstanceWrapper): ContextId {
    const contextId = ContextIdFactory.getByRequest(request);
    Object.defineProperty(request, CONTEXT_ID, { value: contextId });
    const injected = host.isDependencyTreeDurable()
      ? contextId.payload
      : Object.assign(request, contextId.payload);
    this.moduleRef.registerRequestByContextId(injected, contextId);
    return contextId;
  }

  /** The instance of `host` for one message, with its scoped dependencies and its own enhancers. */
  async resolve(host: InstanceWrapper, contextId: ContextId): Promise<object> {
    if (isSingleton(host)) return host.instance as object;
    const { providers, controllers, injectables } = host.host!;
    const among = [providers, controllers, injectables].find((all) => all.get(host.token) === host);
    return this.injector.loadPerContext(host.instance, host.host, among, contextId, host);
  }
}
