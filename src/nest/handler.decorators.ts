import type { Observable } from 'rxjs';
import type { HandlerOptions, SubscribeOptions, WithContract } from '../consuming/handlers/handler.js';
import type { MessageContract, RpcContract } from '../message/contract.js';
import type { QueueKey } from '../message/typed-keys.js';

const HANDLERS = 'nestjs-warren:handlers';

interface OnConnection {
  /** The `name` of the `forRoot` connection that has this queue. Default: the unnamed connection. */
  readonly connection?: string;
}

export interface HandlerMetadata {
  readonly queue: string;
  readonly isRpc: boolean;
  readonly options: SubscribeOptions & OnConnection & WithContract;
}

type ByContract<Options, Kind> = Omit<Options, 'routingKey' | 'schema'> &
  OnConnection & { readonly message: Kind };

/** A decorator that compiles only on a method that takes `Payload` as its first parameter and returns `Result`. */
type HandlerDecorator<Payload, Result = unknown> = <
  Method extends (payload: Payload, ...rest: never[]) => Result,
>(
  target: object,
  method: string | symbol,
  descriptor: TypedPropertyDescriptor<Method>,
) => void;

type Answer<Reply> = Reply | Observable<Reply> | AsyncIterable<Reply>;

/**
 * Makes the method a handler for a queue, named by its key in the configuration. The message is acked when the method
 * resolves. If it throws, the message is retried, and is moved to the parking queue after the last attempt.
 */
export function Subscribe(
  queue: QueueKey,
  options?: SubscribeOptions & OnConnection & { message?: never },
): MethodDecorator;
/** With a contract and `batch`, the method's first parameter must accept an array of the contract's payloads. */
export function Subscribe<Payload>(
  queue: QueueKey,
  options: ByContract<SubscribeOptions<Payload>, MessageContract<unknown, Payload>> &
    Required<Pick<SubscribeOptions, 'batch'>>,
): HandlerDecorator<Payload[]>;
/** With a contract, the method's first parameter must accept the contract's payload type. */
export function Subscribe<Payload>(
  queue: QueueKey,
  options: ByContract<SubscribeOptions<Payload>, MessageContract<unknown, Payload>>,
): HandlerDecorator<Payload>;
export function Subscribe(queue: string, options: HandlerMetadata['options'] = {}): HandlerDecorator<never> {
  return handlerDecorator({ queue, isRpc: false, options });
}

/**
 * Makes the method answer the RPC requests on a queue. It may return a value, a promise, an Observable or an async
 * iterable. If it throws, the caller gets an error reply, and the request is not retried.
 */
export function RpcHandler(
  queue: QueueKey,
  options?: HandlerOptions & OnConnection & { message?: never },
): MethodDecorator;
/** With a contract, the method must accept the contract's request type and return its reply type. */
export function RpcHandler<Request, Reply>(
  queue: QueueKey,
  options: ByContract<HandlerOptions<Request>, RpcContract<unknown, Reply, Request, unknown>>,
): HandlerDecorator<Request, Answer<Reply> | Promise<Answer<Reply>>>;
export function RpcHandler(queue: string, options: HandlerMetadata['options'] = {}): HandlerDecorator<never> {
  return handlerDecorator({ queue, isRpc: true, options });
}

/** A subclass that overrides a handler method inherits its `@Subscribe` or `@RpcHandler`, unless it adds its own. */
export function handlersOf(prototype: object, method: string): readonly HandlerMetadata[] {
  return (Reflect.getMetadata(HANDLERS, prototype, method) as HandlerMetadata[] | undefined) ?? [];
}

/** Finds the class in the inheritance chain where `method` was decorated as a handler, and returns its prototype. */
export function declaringPrototypeOf(prototype: object, method: string): object {
  return Reflect.hasOwnMetadata(HANDLERS, prototype, method)
    ? prototype
    : declaringPrototypeOf(Object.getPrototypeOf(prototype) as object, method);
}

/** Handler metadata is stored on the prototype, because another decorator may replace the method's function. */
function handlerDecorator(handler: HandlerMetadata): MethodDecorator {
  return (target: object, method: string | symbol): void => {
    if (typeof target === 'function' || typeof method === 'symbol') {
      throw new TypeError(
        `The handler ${String(method)} must be an instance method whose name is not a symbol.`,
      );
    }
    const others = (Reflect.getOwnMetadata(HANDLERS, target, method) as HandlerMetadata[] | undefined) ?? [];
    Reflect.defineMetadata(HANDLERS, [handler, ...others], target, method);
  };
}
