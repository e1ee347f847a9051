import type { Observable } from 'rxjs';
import type { HandlerOptions, SubscribeOptions, WithContract } from '../consuming/handlers/handler.js';
import type { MessageContract, RpcContract } from '../message/contract.js';
import type { QueueKey } from '../message/typed-keys.js';

const HANDLERS = 'nestjs-warren:handlers';

interface OnConnection {
  /** The `name` given to `forRoot`, for a queue on a second broker. */
  readonly connection?: string;
}

export interface HandlerMetadata {
  readonly queue: string;
  readonly isRpc: boolean;
  readonly options: SubscribeOptions & OnConnection & WithContract;
}

type ByContract<Options, Kind> = Omit<Options, 'routingKey' | 'schema'> &
  OnConnection & { readonly message: Kind };

/** Fits only a method whose first parameter takes `Payload`, and which returns `Result`. */
type HandlerDecorator<Payload, Result = unknown> = <
  Method extends (payload: Payload, ...rest: never[]) => Result,
>(
  target: object,
  method: string | symbol,
  descriptor: TypedPropertyDescriptor<Method>,
) => void;

type Answer<Reply> = Reply | Observable<Reply> | AsyncIterable<Reply>;

/**
 * Handles the messages of a queue, named by its key in the configuration. When the method resolves, the message
 * is acked; when it throws, the message is retried, and after the last attempt parked.
 */
export function Subscribe(
  queue: QueueKey,
  options?: SubscribeOptions & OnConnection & { message?: never },
): MethodDecorator;
/** With a contract and `batch`, the method's first parameter must take an array of its payloads. */
export function Subscribe<Payload>(
  queue: QueueKey,
  options: ByContract<SubscribeOptions<Payload>, MessageContract<unknown, Payload>> &
    Required<Pick<SubscribeOptions, 'batch'>>,
): HandlerDecorator<Payload[]>;
/** With a contract, the method's first parameter must take its payload. */
export function Subscribe<Payload>(
  queue: QueueKey,
  options: ByContract<SubscribeOptions<Payload>, MessageContract<unknown, Payload>>,
): HandlerDecorator<Payload>;
export function Subscribe(queue: string, options: HandlerMetadata['options'] = {}): HandlerDecorator<never> {
  return handlerDecorator({ queue, isRpc: false, options });
}

/**
 * Answers the requests of a queue. The method may return a value, a promise, an Observable or an async iterable.
 * What it throws goes to the caller, and is never retried.
 */
export function RpcHandler(
  queue: QueueKey,
  options?: HandlerOptions & OnConnection & { message?: never },
): MethodDecorator;
/** With a contract, the method's first parameter must take its request, and the method must give its reply. */
export function RpcHandler<Request, Reply>(
  queue: QueueKey,
  options: ByContract<HandlerOptions<Request>, RpcContract<unknown, Reply, Request, unknown>>,
): HandlerDecorator<Request, Answer<Reply> | Promise<Answer<Reply>>>;
export function RpcHandler(queue: string, options: HandlerMetadata['options'] = {}): HandlerDecorator<never> {
  return handlerDecorator({ queue, isRpc: true, options });
}

/** A subclass that decorates the method replaces what it inherits; one that only overrides it keeps that. */
export function handlersOf(prototype: object, method: string): readonly HandlerMetadata[] {
  return (Reflect.getMetadata(HANDLERS, prototype, method) as HandlerMetadata[] | undefined) ?? [];
}

/** The prototype whose decorators made `method` a handler: this one, or one that it inherits from. */
export function declaringPrototypeOf(prototype: object, method: string): object {
  return Reflect.hasOwnMetadata(HANDLERS, prototype, method)
    ? prototype
    : declaringPrototypeOf(Object.getPrototypeOf(prototype) as object, method);
}

/** On the prototype, not on the function, which another decorator may replace. */
function handlerDecorator(handler: HandlerMetadata): MethodDecorator {
  return (target: object, method: string | symbol): void => {
    if (typeof target === 'function' || typeof method === 'symbol') {
      throw new TypeError(`The handler ${String(method)} must be an instance method with a plain name.`);
    }
    const others = (Reflect.getOwnMetadata(HANDLERS, target, method) as HandlerMetadata[] | undefined) ?? [];
    Reflect.defineMetadata(HANDLERS, [handler, ...others], target, method);
  };
}
