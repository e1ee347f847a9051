import { RabbitError } from '../util/errors.js';
import { declaringPrototypeOf } from './handler.decorators.js';
import { hasEnhancer, type InstanceWrapper } from './internals/container.js';
import { enhancersOn } from './internals/enhancer-metadata.js';
import { ownEnhancers } from './internals/enhancers.js';
import { ENHANCER_KINDS } from './rabbit-module-options.js';

/** Throws `INVALID_CONFIG` if Nest would silently skip a guard, pipe, interceptor or filter of this handler. */
export function checkEnhancers(wrapper: InstanceWrapper, prototype: object, method: string): void {
  const { name } = prototype.constructor;
  const missing = (what: string): RabbitError =>
    new RabbitError('INVALID_CONFIG', `${name}.${method} would run without ${what}`);

  for (const enhancer of ownEnhancers(prototype, method)) {
    if (typeof enhancer !== 'function' || hasEnhancer(wrapper, enhancer)) continue;
    throw missing(
      `${enhancer.name}: Nest instantiates it only for a class that is listed in a module. Add ${name} to providers, ` +
        `or pass an instance of ${enhancer.name}.`,
    );
  }

  const parent = declaringPrototypeOf(prototype, method);
  const [inherited, own] = [parent, prototype].map((owner) => Reflect.get(owner, method) as object);
  for (const kind of ENHANCER_KINDS) {
    if (enhancersOn(inherited!, [kind]).length === 0 || enhancersOn(own!, [kind]).length > 0) continue;
    throw missing(
      `the ${kind} of ${parent.constructor.name}.${method}, which it overrides. Add them to the override, or repeat ` +
        '@Subscribe or @RpcHandler on it to run without them.',
    );
  }
}
