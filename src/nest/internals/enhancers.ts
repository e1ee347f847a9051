import { type ArgumentsHost, type NestInterceptor, ValidationPipe } from '@nestjs/common';
import { type ApplicationConfig, type ContextId, ExternalContextCreator, type ModuleRef } from '@nestjs/core';
import { concatMap, from, of } from 'rxjs';
import { isIterableResult } from '../../consuming/handlers/iterable-results.js';
import { RabbitContext } from '../../consuming/handlers/rabbit-context.js';
import type { EnhancerKind } from '../rabbit-module-options.js';
import { containerOf, type InstanceWrapper } from './container.js';
import {
  enhancersOn,
  filterGlobalEnhancers,
  scopedGlobalEnhancers,
  singletonGlobalEnhancers,
} from './enhancer-metadata.js';
import {
  areDefaultParameters,
  type ParameterMap,
  PARAMETERS_KEY,
  parametersOf,
  parameterValue,
} from './parameters.js';

export type Method = (...args: unknown[]) => unknown;

/** Added as the innermost interceptor, so that the others see an async iterable's items instead of the iterable. */
const FLATTEN_ITERABLES: NestInterceptor = {
  intercept: (_, next) =>
    next.handle().pipe(concatMap((value) => (isIterableResult(value) ? from(value) : of(value)))),
};

/** A handler method wrapped in its guards, interceptors and pipes. Calling it does not run its exception filters. */
export interface EnhancedMethod {
  readonly call: (payload: unknown, ctx: unknown) => Promise<unknown>;
  /** Runs the exception filter that matches `error`, if there is one, and resolves to what the filter returned. */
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

/** Applies guards, pipes, interceptors and filters to a provider's handlers: their own and the enabled global ones. */
export class Enhancers {
  /** Records which errors were thrown by a guard or a pipe, as opposed to the handler itself. */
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

  /** The request-scoped global enhancers, which must be instantiated for each message. */
  get scoped(): InstanceWrapper[] {
    return scopedGlobalEnhancers(this.config);
  }

  /** The instances and classes of the pipes that apply to the method, mixed with its other enhancers. */
  pipesOf(prototype: object, method: string): unknown[] {
    const scoped = this.config.getGlobalRequestPipes().map(({ metatype }) => metatype);
    return [...this.config.getGlobalPipes(), ...scoped, ...ownEnhancers(prototype, method)];
  }

  skipGlobalValidationPipe(): void {
    const globalPipes = this.config.getGlobalPipes.bind(this.config);
    this.config.getGlobalPipes = (): ReturnType<typeof globalPipes> =>
      globalPipes().filter((pipe) => !(pipe instanceof ValidationPipe));
  }

  /** True if the method has no enhancers and takes plain `(payload, ctx)`, so that Nest's wrapper can be skipped. */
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

  /** Patches only this private `ExternalContextCreator` instance, so the rest of the Nest app is not affected. */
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

    // Nest 11 finds a class's module only among providers, so a controller's handler would lose its enhancers.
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
    // By default Nest keeps only an Observable's last value, but a streaming RPC reply needs every value.
    creator.transformToResult = (result): unknown => result;
    // Nest's default error proxy logs every error, and treats a filter that returns nothing as a success.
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

/** Returns the enhancers on a class, its method and the method's parameters. `owner` is an instance or a prototype. */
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
