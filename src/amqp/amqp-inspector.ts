import { randomUUID } from 'node:crypto';
import type { Channel } from 'amqplib';
import { quote } from '../message/message.js';
import type { CloseReason } from '../transport/broker-errors.js';
import type { Inspector, ServerInfo } from '../transport/inspector.js';
import type { WithTimeout } from '../transport/maintenance.js';
import { sleep } from '../util/async.js';
import { systemClock } from '../util/clock.js';
import { sendMessage } from './amqplib-frames.js';
import type { Connection } from './connection/connection.js';
import type { ConnectionWaiter } from './connection/connection-waiter.js';

const BLOCKED_POLL_INTERVAL = 50;

/**
 * Finds out the user's permissions and the broker's limits, which AMQP cannot list. Each check makes a call that fails
 * or has no effect anyway, and reads the result from the error that the broker returns.
 */
export class AmqpInspector implements Inspector {
  /** A random name that matches no exchange and no binding key. */
  private readonly unusedName = `warren-doctor-${randomUUID()}`;

  constructor(
    private readonly connections: ConnectionWaiter & { readonly frameBytes: number },
    private readonly withTimeout: WithTimeout,
  ) {}

  server(): Promise<ServerInfo> {
    return this.call('report its version', async ({ server }) => ({
      product: String(server.product),
      version: String(server.version),
      frameBytes: this.connections.frameBytes,
    }));
  }

  /** RabbitMQ reports a resource alarm only to a connection that publishes, so this check publishes a message. */
  alarm(): Promise<string | undefined> {
    return this.call('accept a message', async (connection, signal) => {
      let isAnswered = false;
      const answered = (): boolean => (isAnswered = true);
      this.publishToMissingExchange(connection, 1).then(answered, answered);
      while (!isAnswered && connection.blocked === undefined && !signal.aborted) {
        await sleep(systemClock, BLOCKED_POLL_INTERVAL, signal);
      }
      return connection.blocked;
    });
  }

  async sizeLimitBelow(bytes: number): Promise<number | undefined> {
    const refusal = await this.call(`accept a message of ${bytes} bytes`, (connection) =>
      this.publishToMissingExchange(connection, bytes),
    );
    const limit = /larger than (?:configured )?max size (\d+)/.exec(refusal?.text ?? '')?.[1];
    return limit === undefined ? undefined : Number(limit);
  }

  /** The declaration is invalid on purpose (a numeric alternate exchange), so the check never creates an exchange. */
  mayConfigure(name: string): Promise<boolean> {
    return this.isAllowed(name, (channel) =>
      channel.assertExchange(name, 'direct', { arguments: { 'alternate-exchange': 0 } }),
    );
  }

  /** Unbinding from the default exchange always fails, so this permission check changes nothing. */
  mayWrite(name: string): Promise<boolean> {
    return this.isAllowed(name, (channel) => channel.unbindExchange(name, '', this.unusedName));
  }

  mayRead(name: string, writable: string): Promise<boolean> {
    return this.isAllowed(name, (channel) => channel.unbindExchange(writable, name, this.unusedName));
  }

  private async isAllowed(name: string, work: (channel: Channel) => Promise<unknown>): Promise<boolean> {
    const refusal = await this.call(`check the permissions on ${quote(name)}`, (connection) =>
      connection.tryOnChannel(work),
    );
    return !/^ACCESS_REFUSED - (\w+ )?access to exchange /.test(refusal?.text ?? '');
  }

  /** RabbitMQ checks a message's size before it looks up the exchange, so this tests the limit with no delivery. */
  private publishToMissingExchange(connection: Connection, bytes: number): Promise<CloseReason | undefined> {
    return connection.tryOnChannel((channel) => {
      const address = { exchange: this.unusedName, routingKey: '', mandatory: false };
      sendMessage(channel, { ...address, content: Buffer.alloc(bytes), properties: { headers: {} } });
      return new Promise((resolve, reject) => channel.once('error', reject).once('close', resolve));
    });
  }

  private call<T>(doing: string, work: (on: Connection, signal: AbortSignal) => Promise<T>): Promise<T> {
    return this.withTimeout(doing, (signal) =>
      this.connections.call(doing, (on) => work(on, signal), signal),
    );
  }
}
