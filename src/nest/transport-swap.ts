import type { ModulesContainer } from '@nestjs/core';
import type { RabbitTransport } from '../runtime/stand-in.js';
import { valuesOf } from './internals/modules.js';

export const TRANSPORT_SWAP = 'nestjs-warren:transport-swap';

/** Provided by a test's module, in place of the `transport` option of a `forRoot` that the test cannot edit. */
export interface TransportSwap {
  readonly transport: RabbitTransport;
  /** By default, every connection that has no swap of its own. */
  readonly connection?: string;
}

export function swapsIn(modules: ModulesContainer): TransportSwap[] {
  return valuesOf(modules, TRANSPORT_SWAP);
}

export function swapFor(modules: ModulesContainer, name: string): RabbitTransport | undefined {
  const swaps = swapsIn(modules);
  const own = swaps.find(({ connection }) => connection === name);
  return (own ?? swaps.find(({ connection }) => connection === undefined))?.transport;
}
