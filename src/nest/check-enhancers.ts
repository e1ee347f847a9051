import { RabbitError } from '../util/errors.js';
import { declaringPrototypeOf } from './handler.decorators.js';
import { hasEnhancer, type InstanceWrapper } from './internals/container.js';
import { enhancersOn } from './internals/enhancer-metadata.js';
import { ownEnhancers } from './internals/enhancers.js';
import { ENHANCER_KINDS } from './rabbit-module-options.js';

/** Throws `INVALID_CONFIG` if Nest would silently skip a guard, pipe, interceptor or filter of this handler. */
export function checkEnhancers(wrapper: InstanceWrapper, prototype: object, method: string): void {
  checkInstantiated(wrapper, prototype, method);
  const parent = declaringPrototypeOf(prototype, method);
  const [inherited, own] = [parent, prototype].map((owner) => Reflect.get(owner, method) as object);
  for (const kind of ENHANCER_KINDS) {
    if (enhancersOn(inherited!, [kind]).length === 0 || enhancersOn(own!, [kind]).length > 0) continue;
    throw missing(
      prototype,
      method,
      `the ${kind} of ${parent.constructor.name}.${method}, which it overrides. Add them to the override, or repeat ` +
        '@Subscribe or @RpcHandler on it to run without them.',
    );
  }
}

/** The same for a method of a `ClassHandler`, whose enhancers run before it is known which method is called. */
export function checkClassEnhancers(wrapper: InstanceWrapper, prototype: object, method: string): void {
  if (ownEnhancers(prototype, method).length > enhancersOn(prototype.constructor).length)
    throw missing(
      prototype,
      method,
      'its own guards, pipes, interceptors and filters. Put them on the class.',
    );
  checkInstantiated(wrapper, prototype, method);
}

function checkInstantiated(wrapper: InstanceWrapper, prototype: object, method: string): void {
  for (const enhancer of ownEnhancers(prototype, method)) {
    if (typeof enhancer !== 'function' || hasEnhancer(wrapper, enhancer)) continue;
    throw missing(
      prototype,
      method,
      `${enhancer.name}: Nest instantiates it only for a class that is listed in a module. Add ` +
        `${prototype.constructor.name} to providers, or pass an instance of ${enhancer.name}.`,
    );
  }
}

function missing(prototype: object, method: string, what: string): RabbitError {
  return new RabbitError(
    'INVALID_CONFIG',
    `${prototype.constructor.name}.${method} would run without ${what}`,
  );
}
