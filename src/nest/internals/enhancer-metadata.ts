import type { ApplicationConfig } from '@nestjs/core';
import { ENHANCER_KINDS, type EnhancerKind } from '../rabbit-module-options.js';
import type { InstanceWrapper } from './container.js';

/** For each kind of enhancer: Nest's metadata key, and its getters for global and request-scoped global ones. */
const ENHANCER_SOURCES = {
  guards: { key: '__guards__', global: 'getGlobalGuards', scoped: 'getGlobalRequestGuards' },
  pipes: { key: '__pipes__', global: 'getGlobalPipes', scoped: 'getGlobalRequestPipes' },
  interceptors: {
    key: '__interceptors__',
    global: 'getGlobalInterceptors',
    scoped: 'getGlobalRequestInterceptors',
  },
  filters: { key: '__exceptionFilters__', global: 'getGlobalFilters', scoped: 'getGlobalRequestFilters' },
} as const;

/** Returns the enhancers that `@UseGuards`, `@UsePipes` and similar decorators have put on a class or a method. */
export function enhancersOn(owner: object, kinds: readonly EnhancerKind[] = ENHANCER_KINDS): unknown[] {
  return kinds.flatMap(
    (kind) => (Reflect.getMetadata(ENHANCER_SOURCES[kind].key, owner) as unknown[] | undefined) ?? [],
  );
}

/** Returns a view of Nest's `ApplicationConfig` that has only the global enhancers of the given kinds. */
export function filterGlobalEnhancers(
  kinds: readonly EnhancerKind[],
  config: ApplicationConfig,
): ApplicationConfig {
  const view = Object.create(config) as ApplicationConfig;
  for (const kind of ENHANCER_KINDS) {
    const { global, scoped } = ENHANCER_SOURCES[kind];
    if (!kinds.includes(kind)) view[global] = view[scoped] = (): never[] => [];
  }
  return view;
}

export function singletonGlobalEnhancers(config: ApplicationConfig): unknown[] {
  return Object.values(ENHANCER_SOURCES).flatMap(({ global }): unknown[] => config[global]());
}

export function scopedGlobalEnhancers(config: ApplicationConfig): InstanceWrapper[] {
  return Object.values(ENHANCER_SOURCES).flatMap(({ scoped }): InstanceWrapper[] => config[scoped]());
}
