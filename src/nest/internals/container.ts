// This folder holds all that reaches past Nest's documented API. `test/unit/nest` fails when that changes.
import type { Type } from '@nestjs/common';
import type { ApplicationConfig, DiscoveryService, ModuleRef, ModulesContainer } from '@nestjs/core';

/** A provider or a controller, as Nest holds it. */
export type InstanceWrapper = ReturnType<DiscoveryService['getProviders']>[number];

interface Container {
  readonly applicationConfig: ApplicationConfig;
}

export function containerOf(moduleRef: ModuleRef): Container {
  return (moduleRef as unknown as { container: Container }).container;
}

/** Nest runs start-up hooks by falling distance and shutdown hooks in reverse. A global module is far away. */
export function setHookOrder(modules: ModulesContainer, type: Type, place: 'outermost' | 'innermost'): void {
  for (const module of modules.values()) {
    if (module.metatype === type) module.distance = place === 'outermost' ? Infinity : -1;
  }
}

/** What each module provides under `token` with `useValue`. Such values are there before any factory runs. */
export function providedValues<Value>(modules: ModulesContainer, token: string): Value[] {
  return [...modules.values()].flatMap(
    (module) => (module.providers.get(token)?.instance as Value | undefined) ?? [],
  );
}

/** Whether one instance serves all messages. */
export function isSingleton(wrapper: InstanceWrapper): boolean {
  return wrapper.isDependencyTreeStatic() && !wrapper.isTransient;
}

/** Nest makes an enhancer class only if a class that the module lists uses it. Any other it skips in silence. */
export function hasEnhancer(wrapper: InstanceWrapper, type: Function): boolean {
  return wrapper.host!.injectables.has(type);
}
