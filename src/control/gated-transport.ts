import type { Transport } from '../transport/transport.js';
import type { SendGate } from './send-gate.js';

/** The transport's calls that publish, each passing the gate first. */
export function gatedCalls(transport: Transport, gate: SendGate): Partial<Transport> {
  return {
    publish: (prepared, limits) =>
      gate.publish(prepared, limits, (routed) => transport.publish(routed, limits)),
    commit: (batch, limits) => gate.pass(batch, limits, (routed) => transport.commit(routed, limits)),
    createRpcChannel(listener) {
      const channel = transport.createRpcChannel(listener);
      return {
        send: (prepared, limits) =>
          gate.pass([prepared], limits, ([routed]) => channel.send(routed!, limits)),
      };
    },
  };
}

/** A view of the transport with some calls replaced. Its properties stay current, as they change on each connect. */
export function withOverrides(transport: Transport, overrides: Partial<Transport>): Transport {
  return new Proxy(transport, {
    get(target, key): unknown {
      if (Object.hasOwn(overrides, key)) return Reflect.get(overrides, key);
      const value: unknown = Reflect.get(target, key);
      return typeof value === 'function' ? value.bind(target) : value;
    },
  });
}
