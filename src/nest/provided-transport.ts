import type { ModulesContainer } from '@nestjs/core';
import type { RabbitTransport } from '../runtime/transport-override.js';
import { providedValues } from './internals/container.js';

export const PROVIDED_TRANSPORT = 'nestjs-warren:transport-swap';

/** Provided by a test's module, in place of the `transport` option of a `forRoot` that the test cannot edit. */
export interface ProvidedTransport {
  readonly transport: RabbitTransport;
  /** By default, every connection that has no swap of its own. */
  readonly connection?: string;
}

export function providedTransports(modules: ModulesContainer): ProvidedTransport[] {
  return providedValues(modules, PROVIDED_TRANSPORT);
}

export function providedTransportFor(modules: ModulesContainer, name: string): RabbitTransport | undefined {
  const provided = providedTransports(modules);
  const own = provided.find(({ connection }) => connection === name);
  return (own ?? provided.find(({ connection }) => connection === undefined))?.transport;
}
