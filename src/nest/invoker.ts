import type { RequestContext } from '@nestjs/microservices';
import { catchError, isObservable, lastValueFrom } from 'rxjs';
import type { Handler } from '../consuming/handler.js';
import type { RabbitContext } from '../consuming/rabbit-context.js';
import { isSequence } from '../consuming/sequences.js';
import { recover } from './recover.js';
import { type Enhanced, type Enhancers, type Host, isShared, type Method } from './nest-internals.js';

type Run = Handler['run'];

/** Calls a handler as Nest would. The way is chosen at the first message, when all app-wide enhancers are known. */
export function createInvoker(host: Host, method: string, answers: boolean, enhancers: Enhancers): Run {
  const through =
    (enhanced: Enhanced): Run =>
    (payload, ctx) =>
      callEnhanced(
        enhanced,
        payload,
        ctx,
        (error) => recover(error, () => enhanced.filter(error, payload, ctx), answers, enhancers.origins),
        answers,
      );

  const perMessage: Run = async (payload, ctx) => {
    const contextId = enhancers.registerRequest(requestOf(payload, ctx), host);
    await Promise.all(enhancers.scoped.map((enhancer) => enhancers.resolve(enhancer, contextId)));
    const instance = await enhancers.resolve(host, contextId);
    return through(enhancers.wrap(host, instance, method, contextId))(payload, ctx);
  };

  const choose = (): Run => {
    if (!isShared(host) || enhancers.scoped.length > 0) return perMessage;
    const instance = host.instance as Record<string, Method>;
    if (enhancers.isPlain(instance, method)) return (payload, ctx) => instance[method]!(payload, ctx);
    return through(enhancers.wrap(host, instance, method));
  };

  let run: Run | undefined;
  return (payload, ctx) => (run ??= choose())(payload, ctx);
}

async function callEnhanced(
  { call }: Enhanced,
  payload: unknown,
  ctx: unknown,
  onError: (error: unknown) => Promise<unknown>,
  answers: boolean,
): Promise<unknown> {
  const result = await call(payload, ctx).catch(onError);
  if (!isSequence(result)) return result;
  if (!isObservable(result)) return recovering(result, onError);
  const values = result.pipe(catchError(onError));
  // Unsubscribing from an interceptor would not stop the handler behind it, so a subscriber is seen to its end.
  return answers ? values : lastValueFrom(values, { defaultValue: undefined });
}

async function* recovering(
  values: AsyncIterable<unknown>,
  onError: (error: unknown) => Promise<unknown>,
): AsyncIterable<unknown> {
  try {
    yield* values;
  } catch (error) {
    yield await onError(error);
  }
}

/** What `@Inject(REQUEST)` gives, in the shape that Nest's own transports use. */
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
