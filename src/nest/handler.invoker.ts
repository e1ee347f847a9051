import type { ModuleRef } from '@nestjs/core';
import type { RequestContext } from '@nestjs/microservices';
import { catchError, isObservable, lastValueFrom } from 'rxjs';
import type { Handler } from '../consuming/handlers/handler.js';
import { isIterableResult } from '../consuming/handlers/iterable-results.js';
import type { RabbitContext } from '../consuming/handlers/rabbit-context.js';
import type { ClassHandler } from './class-handlers.js';
import { applyExceptionFilters } from './exception-filters.js';
import { type InstanceWrapper, isSingleton } from './internals/container.js';
import type { EnhancedMethod, Enhancers, Method } from './internals/enhancers.js';
import { RequestScopes } from './internals/request-scopes.js';

type Run = Handler['run'];

interface HandlerMethod {
  readonly wrapper: InstanceWrapper;
  readonly method: string;
  readonly isRpc: boolean;
  readonly enhancers: Enhancers;
  /** Runs in place of the method. */
  readonly call?: ClassHandler['call'];
}

/** Calls a handler through Nest's enhancers. They are looked up at the first message, when all global ones are known. */
export function createInvoker(moduleRef: ModuleRef, handler: HandlerMethod): Run {
  const { wrapper, method, isRpc, enhancers, call } = handler;
  const scopes = new RequestScopes(moduleRef);

  function targetOf(instance: object): Record<string, Method> {
    if (!call) return instance as Record<string, Method>;
    const value = (payload: unknown, ctx: RabbitContext): Promise<void> => call(instance, payload, ctx);
    return Object.create(instance, { [method]: { value } }) as Record<string, Method>;
  }

  async function callEnhanced(
    enhanced: EnhancedMethod,
    ...[payload, ctx]: Parameters<Run>
  ): Promise<unknown> {
    const onError = (error: unknown): Promise<unknown> =>
      applyExceptionFilters(
        error,
        () => enhanced.filter(error, payload, ctx),
        isRpc,
        enhancers.errorOrigins,
        payload,
      );
    const result = await enhanced.call(payload, ctx).catch(onError);
    if (!isIterableResult(result)) return result;
    if (!isObservable(result)) return catchIterableError(result, onError);
    const values = result.pipe(catchError(onError));
    // Await a `@Subscribe` handler's Observable to its end: unsubscribing from an interceptor would not stop it.
    return isRpc ? values : lastValueFrom(values, { defaultValue: undefined });
  }

  const callInRequestScope: Run = async (payload, ctx) => {
    const contextId = scopes.open(requestOf(payload, ctx), wrapper);
    await Promise.all(enhancers.scoped.map((enhancer) => scopes.resolve(enhancer, contextId)));
    const instance = targetOf(await scopes.resolve(wrapper, contextId));
    return callEnhanced(enhancers.wrap(instance, method, contextId), payload, ctx);
  };

  const chooseRun = (): Run => {
    if (!isSingleton(wrapper) || enhancers.scoped.length > 0) return callInRequestScope;
    const instance = targetOf(wrapper.instance as object);
    if (enhancers.canCallDirectly(instance, method)) return (payload, ctx) => instance[method]!(payload, ctx);
    const enhanced = enhancers.wrap(instance, method);
    return (payload, ctx) => callEnhanced(enhanced, payload, ctx);
  };

  let run: Run | undefined;
  return (payload, ctx) => (run ??= chooseRun())(payload, ctx);
}

async function* catchIterableError(
  values: AsyncIterable<unknown>,
  onError: (error: unknown) => Promise<unknown>,
): AsyncIterable<unknown> {
  try {
    yield* values;
  } catch (error) {
    yield await onError(error);
  }
}

/** Builds the value of `@Inject(REQUEST)`, in the shape that Nest's own microservice transports use. */
function requestOf(data: unknown, context: RabbitContext | RabbitContext[]): RequestContext {
  const pattern = [context].flat()[0]?.routingKey ?? '';
  const request = {
    pattern,
    data,
    context,
    getPattern: (): string => pattern,
    getData: (): unknown => data,
    getContext: (): unknown => context,
  };
  return request as unknown as RequestContext;
}
