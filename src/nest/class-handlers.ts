import type { Handler } from '../consuming/handlers/handler.js';
import type { RabbitContext } from '../consuming/handlers/rabbit-context.js';
import type { Runtime } from '../runtime/runtime.js';

const CLASS_HANDLERS = 'nestjs-warren:class-handlers';

/** A handler that chooses among several methods of a provider, as a saga does. The class's enhancers wrap it. */
export interface ClassHandler extends Pick<Handler, 'options' | 'messageType'> {
  readonly connection: string;
  readonly queue: string;
  /** The methods that `call` may run. The first one names the handler. */
  readonly methods: readonly string[];
  readonly call: (instance: object, payload: unknown, ctx: RabbitContext) => Promise<void>;
}

/** Returns the handlers of a provider's class at start-up, or throws `INVALID_CONFIG`. */
type FindHandlers = (prototype: object, runtimes: readonly Runtime[]) => ClassHandler[];

/** Lets a feature's decorators add handlers, without the core knowing the feature. */
export function defineClassHandlers(prototype: object, find: FindHandlers): void {
  Reflect.defineMetadata(CLASS_HANDLERS, find, prototype);
}

export function classHandlersOf(prototype: object, runtimes: readonly Runtime[]): ClassHandler[] {
  const find = Reflect.getMetadata(CLASS_HANDLERS, prototype) as FindHandlers | undefined;
  return find?.(prototype, runtimes) ?? [];
}
