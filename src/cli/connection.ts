import { AdminClient } from '../admin/admin-client.js';
import { AmqpTransport } from '../amqp/amqp-transport.js';
import { RabbitError } from '../util/errors.js';
import { sharedAbortController } from '../util/async.js';
import type { Plan } from '../topology/plan.js';
import type { ConnectionEvent } from '../transport/connection-status.js';
import type { Inspector } from '../transport/inspector.js';
import type { Maintenance } from '../transport/maintenance.js';

export interface BrokerAccess {
  readonly calls: AdminClient;
  readonly maintenance: Maintenance;
  readonly inspector: Inspector;
}

const CLOSE_TIMEOUT = 3000;

/**
 * Connects, declaring nothing, and disconnects after `work`. A command does not outlast its connection, since
 * its lock and the messages that it holds go with that.
 */
export async function withBroker<T>(
  { settings }: Plan,
  work: (broker: BrokerAccess) => Promise<T>,
  onEvent?: (event: ConnectionEvent) => void,
): Promise<T> {
  const stop = sharedAbortController();
  let isConnected = false;
  let lastFailure: string | undefined;
  const report = (event: ConnectionEvent): void => {
    onEvent?.(event);
    if (event.type !== 'connection.down') return;
    lastFailure = event.reason;
    // An app waits for a broker that is down. A person wants to know, unless there are more nodes to try.
    if (isConnected || settings.connection.nodes.length === 1) {
      // After the transport's own error, which has a code of its own for a refused login.
      const abort = (): void => stop.abort(new RabbitError('CONNECTION_FAILED', event.reason));
      if (isConnected) abort();
      else setImmediate(abort);
    }
  };
  const transport = new AmqpTransport({
    connection: settings.connection,
    // Prefetch bounds what a command has under way.
    publishBuffer: { maxPending: Infinity, maxPendingBytes: Infinity },
    topology: () => [],
    report,
  });
  const calls = new AdminClient(transport, settings, stop.signal);
  try {
    await calls
      .bounded('connect', () => transport.open())
      .catch((error: RabbitError) => {
        throw error.code === 'CONNECTION_FAILED' && lastFailure
          ? new RabbitError(error.code, lastFailure)
          : error;
      });
    isConnected = true;
    return await work({
      calls,
      maintenance: transport.maintenance(calls.bounded),
      inspector: transport.inspector(calls.bounded),
    });
  } finally {
    await transport.close(stop.signal.aborted ? stop.signal : AbortSignal.timeout(CLOSE_TIMEOUT));
  }
}
