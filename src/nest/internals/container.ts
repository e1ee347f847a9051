// All use of Nest's undocumented internals is in this folder. `test/unit/nest` fails when Nest changes them.
import type { Type } from '@nestjs/common';
import type { ApplicationConfig, DiscoveryService, ModuleRef, ModulesContainer } from '@nestjs/core';

/** Nest's internal record of a provider or a controller. */
export type InstanceWrapper = ReturnType<DiscoveryService['getProviders']>[number];

interface Container {
  readonly applicationConfig: ApplicationConfig;
}

export function containerOf(moduleRef: ModuleRef): Container {
  return (moduleRef as unknown as { container: Container }).container;
}

/** Makes a module start first and stop last (`outermost`) or the reverse. Nest orders hooks by module `distance`. */
export function setHookOrder(modules: ModulesContainer, type: Type, place: 'outermost' | 'innermost'): void {
  for (const module of modules.values()) {
    if (module.metatype === type) module.distance = place === 'outermost' ? Infinity : -1;
  }
}

/** Collects every module's `useValue` provider for `token`. These values exist before any factory has run. */
export function providedValues<Value>(modules: ModulesContainer, token: string): Value[] {
  return [...modules.values()].flatMap(
    (module) => (module.providers.get(token)?.instance as Value | undefined) ?? [],
  );
}

/** True if one instance of the provider handles all messages: it is neither request-scoped nor transient. */
export function isSingleton(wrapper: InstanceWrapper): boolean {
  return wrapper.isDependencyTreeStatic() && !wrapper.isTransient;
}

/** Nest instantiates an enhancer class only if a class listed in the module uses it, and silently skips any other. */
export function hasEnhancer(wrapper: InstanceWrapper, type: Function): boolean {
  return wrapper.host!.injectables.has(type);
}
