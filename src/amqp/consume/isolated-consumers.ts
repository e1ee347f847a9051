import type { ConnectionSettings } from '../../config/settings.js';
import { printable } from '../../message/message.js';
import { type CloseReason, failedConsume } from '../../transport/broker-errors.js';
import type { ConnectionEvent } from '../../transport/connection-status.js';
import type { ConsumeRequest, Subscription } from '../../transport/transport.js';
import { ignore } from '../../util/async.js';
import { systemClock } from '../../util/clock.js';
import { withDeadline } from '../../util/deadline.js';
import { RabbitError } from '../../util/errors.js';
import type { Connection } from '../connection/connection.js';
import { ReconnectingConnection } from '../connection/reconnecting-connection.js';
import { subscribe } from './subscription.js';

/**
 * Starts consumers. RabbitMQ closes the whole connection when asked to consume a quorum queue that has no leader, so
 * the next attempt for that queue uses a dedicated connection, and other consumers are interrupted only once.
 */
export class IsolatedConsumers {
  private readonly queuesToIsolate = new Set<string>();
  private readonly dedicated = new Set<ReconnectingConnection>();

  constructor(
    private readonly shared: ReconnectingConnection,
    private readonly settings: ConnectionSettings,
    private readonly report: (event: ConnectionEvent) => void,
  ) {}

  async subscribe(request: ConsumeRequest, signal: AbortSignal): Promise<Subscription> {
    const result = this.queuesToIsolate.delete(request.queue)
      ? await this.subscribeIsolated(request, signal)
      : await this.shared.run((connection) => this.subscribeOn(connection, request), signal);
    if (result instanceof RabbitError) throw result;
    return result;
  }

  async close(deadline: AbortSignal): Promise<void> {
    await Promise.all([...this.dedicated].map((dedicated) => dedicated.close(deadline)));
  }

  /** Returns the broker's internal error instead of throwing it, since `run` would retry on the shared connection. */
  private subscribeOn(connection: Connection, request: ConsumeRequest): Promise<Subscription | RabbitError> {
    return subscribe(connection, request).catch((error: unknown) => {
      const { internalError } = connection;
      if (!internalError || !mayReferToQueue(internalError, request.queue)) throw error;
      this.queuesToIsolate.add(request.queue);
      return failedConsume(request.queue, internalError);
    });
  }

  private async subscribeIsolated(request: ConsumeRequest, signal: AbortSignal): Promise<Subscription> {
    const dedicated = new ReconnectingConnection('consumer', this.settings, {
      prepare: (): Promise<void> => Promise.resolve(),
      refused: ignore,
      // The loss of this connection is reported as the loss of its consumer, and not as an outage.
      report: (event): void => {
        if (event.type === 'password.failed' || event.type === 'password.renewed') this.report(event);
      },
    });
    const closeDedicated = (): Promise<void> =>
      dedicated.close(new AbortController().signal).finally(() => this.dedicated.delete(dedicated));
    const timeoutError = (): Error =>
      new RabbitError(
        'CONNECTION_FAILED',
        `Its dedicated connection did not open: ${dedicated.status().reason}`,
      );
    this.dedicated.add(dedicated);
    dedicated.connect();
    try {
      const connection = await withDeadline(systemClock, this.settings.connectTimeout, timeoutError, () =>
        dedicated.whenReady(signal),
      );
      const result = await this.subscribeOn(connection, request);
      if (result instanceof RabbitError) throw result;
      return { ...result, close: (): Promise<void> => result.close().then(closeDedicated) };
    } catch (error) {
      await closeDedicated();
      throw error;
    }
  }
}

/** Whether the broker's error may be about this queue. RabbitMQ 3 names no queue, and 4 may truncate a long name. */
function mayReferToQueue({ text }: CloseReason, queue: string): boolean {
  const [, named = '', isWhole] = /quorum queue '(.*?)(?:(' in vhost)|\.{3}$)/s.exec(text) ?? [];
  return isWhole ? printable(queue) === named : printable(queue).startsWith(named);
}
