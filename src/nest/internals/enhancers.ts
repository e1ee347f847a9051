import type { ArgumentsHost, NestInterceptor } from '@nestjs/common';
import { type ApplicationConfig, type ContextId, ExternalContextCreator, type ModuleRef } from '@nestjs/core';
import { concatMap, from, of } from 'rxjs';
import { RabbitContext } from '../../consuming/handlers/rabbit-context.js';
import { isIterableResult } from '../../consuming/handlers/iterable-results.js';
import type { EnhancerKind } from '../rabbit-module-options.js';
import {
  enhancersOn,
  scopedGlobalEnhancers,
  singletonGlobalEnhancers,
  filterGlobalEnhancers,
} from './enhancer-metadata.js';
import { containerOf, type InstanceWrapper } from './container.js';
import {
  areDefaultParameters,
  type ParameterMap,
  PARAMETERS_KEY,
  parametersOf,
  parameterValue,
} from './parameters.js';

export type Method = (...args: unknown[]) => unknown;

/** Nest passes an async iterable to interceptors as one value. With this one innermost, they see its items. */
const FLATTEN_ITERABLES: NestInterceptor = {
  intercept: (_, next) =>
    next.handle().pipe(concatMap((value) => (isIterableResult(value) ? from(value) : of(value)))),
};

/** A method wrapped in its guards, interceptors and pipes. Its result is as the method or an interceptor left it. */
export interface EnhancedMethod {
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
  readonly errorOrigins = new WeakMap<object, 'guard' | 'pipe'>();
  private readonly config: ApplicationConfig;
  private readonly creator: ExternalContextCreator;

  constructor(
    moduleRef: ModuleRef,
    private readonly wrapper: InstanceWrapper,
    kinds: readonly EnhancerKind[],
  ) {
    const container = containerOf(moduleRef);
    this.config = filterGlobalEnhancers(kinds, container.applicationConfig);
    const view: unknown = Object.create(container, { applicationConfig: { value: this.config } });
    this.creator = ExternalContextCreator.fromContainer(view as never);
    this.patchCreator(this.creator as unknown as CreatorInternals);
  }

  /** App-wide enhancers that are made anew for each message. */
  get scoped(): InstanceWrapper[] {
    return scopedGlobalEnhancers(this.config);
  }

  /** Whether calling the method with `(payload, ctx)` is all that Nest would do. */
  canCallDirectly(instance: object, method: string): boolean {
    const all = [...singletonGlobalEnhancers(this.config), ...ownEnhancers(instance, method)];
    return all.length === 0 && areDefaultParameters(parametersOf(instance, method));
  }

  wrap(instance: object, method: string, contextId?: ContextId): EnhancedMethod {
    const callback = Reflect.get(instance, method) as Method;
    const values = { exchangeKeyForValue: parameterValue };
    const args = [PARAMETERS_KEY, values, contextId, this.wrapper.id, undefined, 'rpc'] as const;
    return this.creator.create(instance as never, callback, method, ...args) as unknown as EnhancedMethod;
  }

  /** Changes this creator alone, which is ours. */
  private patchCreator(creator: CreatorInternals): void {
    const { contextUtils, externalErrorProxy, interceptorsConsumer } = creator;
    const intercept = interceptorsConsumer.intercept.bind(interceptorsConsumer);
    const createGuards = creator.createGuardsFn.bind(creator);
    const applyPipes = creator.getParamValue.bind(creator);
    const thrownBy =
      (origin: 'guard' | 'pipe') =>
      (error: unknown): never => {
        if (typeof error === 'object' && error !== null) this.errorOrigins.set(error, origin);
        throw error;
      };

    // Nest 11 looks only among providers, and would run a controller's handler without its enhancer classes.
    creator.getContextModuleKey = (): string => this.wrapper.host!.token;
    contextUtils.reflectCallbackMetadata = parametersOf;
    creator.createGuardsFn = (...args): ReturnType<typeof createGuards> => {
      const guards = createGuards(...args);
      return guards && ((given): Promise<void> => guards(given).catch(thrownBy('guard')));
    };
    creator.getParamValue = async (value, ...rest): Promise<unknown> =>
      isContext(value) ? value : applyPipes(value, ...rest).catch(thrownBy('pipe'));
    interceptorsConsumer.intercept = (interceptors, ...rest): unknown =>
      intercept(interceptors.length > 0 ? [...interceptors, FLATTEN_ITERABLES] : interceptors, ...rest);
    // Nest would keep only an Observable's last value, and `stream()` needs them all.
    creator.transformToResult = (result): unknown => result;
    // Nest would log each error by itself, and take a filter's silence for success.
    creator.externalErrorProxy = {
      createProxy: (call, filters, type): EnhancedMethod => ({
        call: call as EnhancedMethod['call'],
        filter(error, ...args): Promise<unknown> {
          const next = (thrown: unknown, host: ArgumentsHost): unknown =>
            (filters as Filters).invokeCustomFilters(thrown, host);
          const proxy = externalErrorProxy.createProxy(
            () => Promise.reject(error),
            { next },
            type,
          ) as EnhancedMethod['call'];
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
