import type { HandlerOptions, SubscribeOptions } from '../consuming/handler.js';

const HANDLERS = 'nestjs-warren:handlers';

interface OnConnection {
  /** The `name` given to `forRoot`, for a queue on a second broker. */
  readonly connection?: string;
}

export interface HandlerMetadata {
  readonly queue: string;
  readonly answers: boolean;
  readonly options: SubscribeOptions & OnConnection;
}

/**
 * Handles the messages of a queue, named by its key in the configuration. When the method resolves, the message
 * is acked; when it throws, the message is retried, and after the last attempt parked.
 */
export function Subscribe(queue: string, options: SubscribeOptions & OnConnection = {}): MethodDecorator {
  return mark({ queue, answers: false, options });
}

/**
 * Answers the requests of a queue. The method may return a value, a promise, an Observable or an async iterable.
 * What it throws goes to the caller, and is never retried.
 */
export function RpcHandler(queue: string, options: HandlerOptions & OnConnection = {}): MethodDecorator {
  return mark({ queue, answers: true, options });
}

/** A subclass that decorates the method replaces what it inherits; one that only overrides it keeps that. */
export function handlersOf(prototype: object, method: string): readonly HandlerMetadata[] {
  return (Reflect.getMetadata(HANDLERS, prototype, method) as HandlerMetadata[] | undefined) ?? [];
}

/** On the prototype, not on the function, which another decorator may replace. */
function mark(handler: HandlerMetadata): MethodDecorator {
  return (target: object, method: string | symbol): void => {
    if (typeof target === 'function' || typeof method === 'symbol') {
      throw new TypeError(`The handler ${String(method)} must be an instance method with a plain name.`);
    }
    const others = (Reflect.getOwnMetadata(HANDLERS, target, method) as HandlerMetadata[] | undefined) ?? [];
    Reflect.defineMetadata(HANDLERS, [handler, ...others], target, method);
  };
}
