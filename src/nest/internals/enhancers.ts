import type { ArgumentsHost, NestInterceptor } from '@nestjs/common';
import { type ApplicationConfig, type ContextId, ExternalContextCreator, type ModuleRef } from '@nestjs/core';
import { concatMap, from, of } from 'rxjs';
import { RabbitContext } from '../../consuming/handlers/rabbit-context.js';
import { isIterableResult } from '../../consuming/handlers/iterable-results.js';
import type { EnhancerKind } from '../rabbit-module-options.js';
import { enhancersOn, scopedIn, sharedIn, withOnly } from './enhancer-kinds.js';
import { containerOf, type Host } from './modules.js';
import { arePlain, type ParameterMap, PARAMETERS_KEY, parametersOf, valueOf } from './parameters.js';

export type Method = (...args: unknown[]) => unknown;

/** Nest passes an async iterable to interceptors as one value. With this one innermost, they see its items. */
const ITEM_BY_ITEM: NestInterceptor = {
  intercept: (_, next) =>
    next.handle().pipe(concatMap((value) => (isIterableResult(value) ? from(value) : of(value)))),
};

/** A method wrapped in its guards, interceptors and pipes. Its result is as the method or an interceptor left it. */
export interface Enhanced {
  readonly call: (payload: unknown, ctx: unknown) => Promise<unknown>;
  /** What the matching filter returns; nothing if none matches. */
  readonly filter: (error: unknown, payload: unknown, ctx: unknown) => Promise<unknown>;
}

interface Filters {
  invokeCustomFilters(error: unknown, host: ArgumentsHost): unknown;
}

interface CreatorInternals {
  contextUtils: { reflectCallbackMetadata(instance: object, method: string): ParameterMap };
  externalErrorProxy: { createProxy(target: Method, filters: object, type?: string): unknown };
  interceptorsConsumer: { intercept(interceptors: NestInterceptor[], ...rest: unknown[]): unknown };
  createGuardsFn(...args: unknown[]): ((args: unknown[]) => Promise<void>) | null;
  getContextModuleKey(): string;
  getParamValue(value: unknown, ...rest: unknown[]): Promise<unknown>;
  transformToResult(result: unknown): unknown;
}

/** Applies Nest's enhancers to the handlers of one host: their own, and the chosen kinds of the app-wide ones. */
export class Enhancers {
  /** Where an error came from, if from a guard or a pipe. */
  readonly origins = new WeakMap<object, 'guard' | 'pipe'>();
  private readonly config: ApplicationConfig;
  private readonly creator: ExternalContextCreator;

  constructor(
    moduleRef: ModuleRef,
    private readonly host: Host,
    kinds: readonly EnhancerKind[],
  ) {
    const container = containerOf(moduleRef);
    this.config = withOnly(kinds, container.applicationConfig);
    const view: unknown = Object.create(container, { applicationConfig: { value: this.config } });
    this.creator = ExternalContextCreator.fromContainer(view as never);
    this.adapt(this.creator as unknown as CreatorInternals);
  }

  /** App-wide enhancers that are made anew for each message. */
  get scoped(): Host[] {
    return scopedIn(this.config);
  }

  /** Whether calling the method with `(payload, ctx)` is all that Nest would do. */
  isPlain(instance: object, method: string): boolean {
    const all = [...sharedIn(this.config), ...ownEnhancers(instance, method)];
    return all.length === 0 && arePlain(parametersOf(instance, method));
  }

  wrap(instance: object, method: string, contextId?: ContextId): Enhanced {
    const callback = Reflect.get(instance, method) as Method;
    const values = { exchangeKeyForValue: valueOf };
    const args = [PARAMETERS_KEY, values, contextId, this.host.id, undefined, 'rpc'] as const;
    return this.creator.create(instance as never, callback, method, ...args) as unknown as Enhanced;
  }

  /** Changes this creator alone, which is ours. */
  private adapt(creator: CreatorInternals): void {
    const { contextUtils, externalErrorProxy, interceptorsConsumer } = creator;
    const intercept = interceptorsConsumer.intercept.bind(interceptorsConsumer);
    const createGuards = creator.createGuardsFn.bind(creator);
    const applyPipes = creator.getParamValue.bind(creator);
    const thrownBy =
      (origin: 'guard' | 'pipe') =>
      (error: unknown): never => {
        if (typeof error === 'object' && error !== null) this.origins.set(error, origin);
        throw error;
      };

    // Nest 11 looks only among providers, and would run a controller's handler without its enhancer classes.
    creator.getContextModuleKey = (): string => this.host.host!.token;
    contextUtils.reflectCallbackMetadata = parametersOf;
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

/** Those on the class, on the method and on its parameters. `owner` is an instance or a prototype. */
export function ownEnhancers(owner: object, method: string): unknown[] {
  return [
    ...enhancersOn(owner.constructor),
    ...enhancersOn(Reflect.get(owner, method) as Method),
    ...Object.values(parametersOf(owner, method)).flatMap(({ pipes }) => pipes),
  ];
}

function isContext(value: unknown): boolean {
  return (Array.isArray(value) ? value[0] : value) instanceof RabbitContext;
}
