import type { ModulesContainer } from '@nestjs/core';
import type { RabbitTransport } from '../runtime/stand-in.js';

export const TRANSPORT_SWAP = 'nestjs-warren:transport-swap';

/** Provided by a test's module, in place of the `transport` option of a `forRoot` that the test cannot edit. */
export interface TransportSwap {
  readonly transport: RabbitTransport;
  /** By default, every connection that has no swap of its own. */
  readonly connection?: string;
}

/** These are value providers, so they are there before any factory runs. */
export function swapsIn(modules: ModulesContainer): TransportSwap[] {
  return [...modules.values()].flatMap(
    (module) => (module.providers.get(TRANSPORT_SWAP)?.instance as TransportSwap | undefined) ?? [],
  );
}

export function swapFor(modules: ModulesContainer, name: string): RabbitTransport | undefined {
  const swaps = swapsIn(modules);
  const own = swaps.find(({ connection }) => connection === name);
  return (own ?? swaps.find(({ connection }) => connection === undefined))?.transport;
}
