// All that reaches past Nest's documented API. `test/unit/nest/nest-internals.spec.ts` fails when it changes.
import type { ArgumentsHost, NestInterceptor, Type } from '@nestjs/common';
import {
  type ApplicationConfig,
  type ContextId,
  ContextIdFactory,
  type DiscoveryService,
  ExternalContextCreator,
  type ModuleRef,
  type ModulesContainer,
} from '@nestjs/core';
import { concatMap, from, of } from 'rxjs';
import { RabbitContext } from '../consuming/rabbit-context.js';
import { isSequence } from '../consuming/sequences.js';
import type { EnhancerKind } from './rabbit-module-options.js';

/** A provider or a controller, as Nest holds it. */
export type Host = ReturnType<DiscoveryService['getProviders']>[number];

export type Method = (...args: unknown[]) => unknown;

const PARAMETERS_KEY = '__routeArguments__';
const PAYLOAD = 3;
const CONTEXT = 6;

const ENHANCERS = {
  guards: { key: '__guards__', global: 'getGlobalGuards', scoped: 'getGlobalRequestGuards' },
  pipes: { key: '__pipes__', global: 'getGlobalPipes', scoped: 'getGlobalRequestPipes' },
  interceptors: {
    key: '__interceptors__',
    global: 'getGlobalInterceptors',
    scoped: 'getGlobalRequestInterceptors',
  },
  filters: { key: '__exceptionFilters__', global: 'getGlobalFilters', scoped: 'getGlobalRequestFilters' },
} as const;

/** Nest runs start-up hooks by falling distance and shutdown hooks in reverse. A global module is far away. */
export function setHookOrder(modules: ModulesContainer, type: Type, place: 'outermost' | 'innermost'): void {
  for (const module of modules.values()) {
    if (module.metatype === type) module.distance = place === 'outermost' ? Infinity : -1;
  }
}

/** Whether one instance serves all messages. */
export function isShared(host: Host): boolean {
  return host.isDependencyTreeStatic() && !host.isTransient;
}

/** Where a request keeps its context id. Nest does not export the symbol, but it is the first thing that it reads. */
const CONTEXT_ID = ContextIdFactory.getByRequest(
  new Proxy({}, { get: (_, key) => key }),
) as unknown as symbol;

/** Nest passes an async iterable to interceptors as one value. With this one innermost, they see its items. */
const ITEM_BY_ITEM: NestInterceptor = {
  intercept: (_, next) =>
    next.handle().pipe(concatMap((value) => (isSequence(value) ? from(value) : of(value)))),
};

/** A method wrapped in its guards, interceptors and pipes. Its result is as the method or an interceptor left it. */
export interface Enhanced {
  readonly call: (payload: unknown, ctx: unknown) => Promise<unknown>;
  /** What the matching filter returns; nothing if none matches. */
  readonly filter: (error: unknown, payload: unknown, ctx: unknown) => Promise<unknown>;
}

interface Parameter {
  readonly index: number;
  readonly data?: unknown;
  readonly pipes: readonly unknown[];
}

type ParameterMap = Record<string, Parameter>;

interface Filters {
  invokeCustomFilters(error: unknown, host: ArgumentsHost): unknown;
}

interface CreatorInternals {
  contextUtils: {
    reflectCallbackMetadata(instance: object, method: string, key: string): ParameterMap | undefined;
  };
  externalErrorProxy: { createProxy(target: Method, filters: object, type?: string): unknown };
  interceptorsConsumer: { intercept(interceptors: NestInterceptor[], ...rest: unknown[]): unknown };
  createGuardsFn(...args: unknown[]): ((args: unknown[]) => Promise<void>) | null;
  getParamValue(value: unknown, ...rest: unknown[]): Promise<unknown>;
  transformToResult(result: unknown): unknown;
}

interface Container {
  readonly applicationConfig: ApplicationConfig;
}

interface Injector {
  loadPerContext(
    instance: unknown,
    module: unknown,
    among: unknown,
    id: ContextId,
    host: Host,
  ): Promise<object>;
  loadEnhancersPerContext(host: Pick<Host, 'getEnhancersMetadata'>, ...rest: unknown[]): Promise<void>;
}

/** Applies Nest's enhancers to handlers: their own, and the chosen kinds of the app-wide ones. */
export class Enhancers {
  /** Where an error came from, if from a guard or a pipe. */
  readonly origins = new WeakMap<object, 'guard' | 'pipe'>();
  private readonly config: ApplicationConfig;
  private readonly creator: ExternalContextCreator;
  private readonly injector: Injector;

  constructor(
    private readonly moduleRef: ModuleRef,
    kinds: readonly EnhancerKind[],
  ) {
    const { container, injector } = moduleRef as unknown as { container: Container; injector: Injector };
    this.config = Object.create(container.applicationConfig) as ApplicationConfig;
    for (const [kind, { global, scoped }] of Object.entries(ENHANCERS)) {
      if (!kinds.includes(kind as EnhancerKind))
        this.config[global] = this.config[scoped] = (): never[] => [];
    }
    const view: unknown = Object.create(container, { applicationConfig: { value: this.config } });
    this.creator = ExternalContextCreator.fromContainer(view as never);
    this.adapt(this.creator as unknown as CreatorInternals);

    // Nest ties scoped app-wide enhancers to every controller, and one for HTTP may not survive being made here.
    this.injector = Object.create(injector) as Injector;
    this.injector.loadEnhancersPerContext = (host, ...rest): Promise<void> => {
      const appWide = scopedIn(container.applicationConfig);
      const own = host.getEnhancersMetadata()?.filter((enhancer) => !appWide.includes(enhancer));
      return injector.loadEnhancersPerContext({ getEnhancersMetadata: () => own }, ...rest);
    };
  }

  /** App-wide enhancers that are made anew for each message. */
  get scoped(): Host[] {
    return scopedIn(this.config);
  }

  /** Whether calling the method with `(payload, ctx)` is all that Nest would do. */
  isPlain(instance: object, method: string): boolean {
    const owners = [instance.constructor, Reflect.get(instance, method) as Method];
    const parameters = Object.entries(this.parametersOf(instance, method));
    return (
      Object.values(ENHANCERS).every(
        ({ key, global }) =>
          this.config[global]().length === 0 && !owners.some((owner) => Reflect.hasMetadata(key, owner)),
      ) &&
      parameters.every(
        ([key, { data, pipes }]) =>
          (key === `${PAYLOAD}:0` || key === `${CONTEXT}:1`) && !data && pipes.length === 0,
      )
    );
  }

  /** Opens the scope of one message, as Nest does for a request. */
  registerRequest(request: object, host: Host): ContextId {
    const contextId = ContextIdFactory.getByRequest(request);
    Object.defineProperty(request, CONTEXT_ID, { value: contextId });
    const injected = host.isDependencyTreeDurable()
      ? contextId.payload
      : Object.assign(request, contextId.payload);
    this.moduleRef.registerRequestByContextId(injected, contextId);
    return contextId;
  }

  /** The instance of `host` for one message, with its scoped dependencies and its own enhancers. */
  async resolve(host: Host, contextId: ContextId): Promise<object> {
    if (isShared(host)) return host.instance as object;
    const { providers, controllers, injectables } = host.host!;
    const among = [providers, controllers, injectables].find((all) => all.get(host.token) === host);
    return this.injector.loadPerContext(host.instance, host.host, among, contextId, host);
  }

  wrap(host: Host, instance: object, method: string, contextId?: ContextId): Enhanced {
    const callback = Reflect.get(instance, method) as Method;
    const values = { exchangeKeyForValue: valueOf };
    const args = [PARAMETERS_KEY, values, contextId, host.id, undefined, 'rpc'] as const;
    return this.creator.create(instance as never, callback, method, ...args) as unknown as Enhanced;
  }

  private parametersOf(instance: object, method: string): ParameterMap {
    const { contextUtils } = this.creator as unknown as CreatorInternals;
    return contextUtils.reflectCallbackMetadata(instance, method, PARAMETERS_KEY) ?? {};
  }

  /** Changes this creator alone, which is ours. */
  private adapt(creator: CreatorInternals): void {
    const { contextUtils, externalErrorProxy, interceptorsConsumer } = creator;
    const intercept = interceptorsConsumer.intercept.bind(interceptorsConsumer);
    const reflect = contextUtils.reflectCallbackMetadata.bind(contextUtils);
    const createGuards = creator.createGuardsFn.bind(creator);
    const applyPipes = creator.getParamValue.bind(creator);
    const thrownBy =
      (origin: 'guard' | 'pipe') =>
      (error: unknown): never => {
        if (typeof error === 'object' && error !== null) this.origins.set(error, origin);
        throw error;
      };

    contextUtils.reflectCallbackMetadata = (...args): ParameterMap => withUndecorated(reflect(...args) ?? {});
    creator.createGuardsFn = (...args): ReturnType<typeof createGuards> => {
      const guards = createGuards(...args);
      return guards && ((given): Promise<void> => guards(given).catch(thrownBy('guard')));
    };
    creator.getParamValue = async (value, ...rest): Promise<unknown> =>
      isContext(value) ? value : applyPipes(value, ...rest).catch(thrownBy('pipe'));
    interceptorsConsumer.intercept = (interceptors, ...rest): unknown =>
      intercept(interceptors.length > 0 ? [...interceptors, ITEM_BY_ITEM] : interceptors, ...rest);
    // Nest would keep only an Observable's last value, and `stream()` needs them all.
    creator.transformToResult = (result): unknown => result;
    // Nest would log each error by itself, and take a filter's silence for success.
    creator.externalErrorProxy = {
      createProxy: (call, filters, type): Enhanced => ({
        call: call as Enhanced['call'],
        filter(error, ...args): Promise<unknown> {
          const next = (thrown: unknown, host: ArgumentsHost): unknown =>
            (filters as Filters).invokeCustomFilters(thrown, host);
          const proxy = externalErrorProxy.createProxy(
            () => Promise.reject(error),
            { next },
            type,
          ) as Enhanced['call'];
          return proxy(...args);
        },
      }),
    };
  }
}

function scopedIn(config: ApplicationConfig): Host[] {
  return Object.values(ENHANCERS).flatMap(({ scoped }): Host[] => config[scoped]());
}

/** The first parameters without a decorator get the payload and the context, as far as none has asked for them. */
function withUndecorated(decorated: ParameterMap): ParameterMap {
  const parameters = { ...decorated };
  let index = 0;
  for (const type of [PAYLOAD, CONTEXT]) {
    if (Object.keys(decorated).some((key) => key.startsWith(`${type}:`))) continue;
    while (Object.values(parameters).some((parameter) => parameter.index === index)) index++;
    parameters[`${type}:${index}`] = { index, pipes: [] };
  }
  return parameters;
}

function valueOf(type: number, property: unknown, [payload, ctx]: unknown[]): unknown {
  if (type !== PAYLOAD) return type === CONTEXT ? ctx : undefined;
  if (typeof property !== 'string') return payload;
  const isOwn = typeof payload === 'object' && payload !== null && Object.hasOwn(payload, property);
  return isOwn ? Reflect.get(payload, property) : undefined;
}

function isContext(value: unknown): boolean {
  return (Array.isArray(value) ? value[0] : value) instanceof RabbitContext;
}
