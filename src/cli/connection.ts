import { AdminClient, type BrokerAccess } from '../admin/admin-client.js';
import { AmqpTransport } from '../amqp/amqp-transport.js';
import { ControlClient } from '../control/control-client.js';
import type { Plan } from '../topology/plan.js';
import type { ConnectionEvent } from '../transport/connection-status.js';
import type { Inspector } from '../transport/inspector.js';
import { sharedAbortController } from '../util/async.js';
import { RabbitError } from '../util/errors.js';

const CLOSE_TIMEOUT = 3000;

/**
 * Connects without declaring anything, runs `work`, and disconnects. The command fails instead of reconnecting, because
 * a lost connection also releases its migration lock and its unacked messages.
 */
export async function withBroker<T>(
  plan: Plan,
  work: (
    broker: BrokerAccess & { readonly inspector: Inspector; readonly control: ControlClient },
  ) => Promise<T>,
  onEvent?: (event: ConnectionEvent) => void,
): Promise<T> {
  const { settings } = plan;
  const stop = sharedAbortController();
  let isConnected = false;
  let lastFailure: string | undefined;
  const report = (event: ConnectionEvent): void => {
    onEvent?.(event);
    if (event.type !== 'connection.down') return;
    lastFailure = event.reason;
    // Unlike an app, the CLI fails as soon as the broker is unreachable, unless there are other nodes to try.
    if (isConnected || settings.connection.nodes.length === 1) {
      // While connecting, let the transport's error come first: it has a more specific code for a failed login.
      const abort = (): void => stop.abort(new RabbitError('CONNECTION_FAILED', event.reason));
      if (isConnected) abort();
      else setImmediate(abort);
    }
  };
  const transport = new AmqpTransport({
    connection: settings.connection,
    // The publish buffer needs no limit, because prefetch already limits how many messages a command has in flight.
    publishBuffer: { maxPending: Infinity, maxPendingBytes: Infinity },
    topology: () => [],
    report,
  });
  const client = new AdminClient(transport, settings, stop.signal);
  try {
    await client
      .withTimeout('connect', () => transport.open())
      .catch((error: RabbitError) => {
        throw error.code === 'CONNECTION_FAILED' && lastFailure
          ? new RabbitError(error.code, lastFailure)
          : error;
      });
    isConnected = true;
    return await work({
      client,
      maintenance: transport.maintenance(client.withTimeout),
      inspector: transport.inspector(client.withTimeout),
      control: new ControlClient(transport, () => plan, stop.signal),
    });
  } finally {
    await transport.close(stop.signal.aborted ? stop.signal : AbortSignal.timeout(CLOSE_TIMEOUT));
  }
}
