import type { ExchangeDeclaration, Topology } from '../topology/declaration.js';

/** A queue, and an exchange that routes messages to that queue only. */
export interface QueueRoute {
  readonly queue: string;
  readonly exchange: string;
}

export function queueRouteTopology({ queue, exchange }: QueueRoute): Topology {
  const destination = { kind: 'queue', name: queue } as const;
  return [
    fanoutExchange(exchange),
    { kind: 'binding', source: exchange, destination, routingKey: '', arguments: {} },
  ];
}

export function fanoutExchange(name: string): ExchangeDeclaration {
  const flags = { durable: true, autoDelete: false, internal: false };
  return { kind: 'exchange', name, type: 'fanout', ...flags, arguments: {} };
}
