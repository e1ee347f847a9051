import type { ModulesContainer } from '@nestjs/core';
import type { RabbitTransport } from '../runtime/transport-override.js';
import { providedValues } from './internals/container.js';

export const PROVIDED_TRANSPORT = 'nestjs-warren:transport-swap';

/** Provided by `MemoryBroker.asModule()`. It replaces the `transport` option of a `forRoot` that a test cannot edit. */
export interface ProvidedTransport {
  readonly transport: RabbitTransport;
  /** The connection to override. Default: every connection that no other provided transport names. */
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
