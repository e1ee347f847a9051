import { Injectable } from '@nestjs/common';
import { type HandlerOptions, type RabbitContext, RpcHandler } from 'nestjs-warren';
import { startApp } from '../../support/index.js';

type AppOptions = NonNullable<Parameters<typeof startApp>[0]>;

/** An app that answers the queue `calls` with `answer`, and can call it. */
export async function serve(
  answer: (payload: any, ctx: RabbitContext) => unknown,
  { config, handler, ...options }: AppOptions & { handler?: HandlerOptions } = {},
) {
  @Injectable()
  class Server {
    @RpcHandler('calls', handler)
    answer(payload: unknown, ctx: RabbitContext) {
      return answer(payload, ctx);
    }
  }
  return startApp({ ...options, config: { queues: { calls: {} }, ...config }, providers: [Server] });
}

/** An app that has the queue `calls`, and no handler. */
export function startCaller(config: AppOptions['config'] = {}) {
  return startApp({ config: { queues: { calls: {} }, ...config } });
}

export function failureOf(call: Promise<unknown>): Promise<any> {
  return call.then(
    (value) => Promise.reject(new Error(`Expected a failure, but got ${JSON.stringify(value)}`)),
    (error: unknown) => error,
  );
}

/** Rejects with the signal's reason once it fires, as `fetch` would. */
export function untilAborted(signal: AbortSignal) {
  return new Promise<never>((_, reject) => {
    if (signal.aborted) reject(signal.reason);
    signal.addEventListener('abort', () => reject(signal.reason));
  });
}
