import { setImmediate as nextTurn } from 'node:timers/promises';
import type { ChannelModel, Options } from 'amqplib';
import type { BrokerNode, ConnectionSettings } from '../../config/settings.js';
import { printable } from '../../message/message.js';
import type { ConnectionEvent, ConnectionRole, ConnectionStatus } from '../../transport/connection-status.js';
import { backoff, ignore, unlessAborted } from '../../util/async.js';
import { systemClock } from '../../util/clock.js';
import { errorMessage, type RabbitError } from '../../util/errors.js';
import { checkAmqplib } from '../amqplib-check.js';
import { catchHandshakeErrors, frameBytesOf, repeatMissedClose } from '../amqplib-internals.js';
import { AmqpConnectionManagerClass } from '../connection-manager.js';
import { WAITING_FOR_PASSWORD } from './call-password-function.js';
import { addressOf, explainConnectFailure } from './connect-errors.js';
import { connectOptions, socketOptions } from './connect-options.js';
import { Connection, STABLE_AFTER, waitBriefly } from './connection.js';
import { ConnectionPassword } from './connection-password.js';
import { ConnectionWaiter } from './connection-waiter.js';

export interface ConnectionListener {
  /** Sets up a new connection. The state becomes `up` when this resolves, if the connection is still open. */
  prepare(connection: Connection): Promise<void>;
  /** Called when the password function fails, or every node has refused for a reason that retrying will not fix. */
  refused(error: RabbitError): void;
  report(event: ConnectionEvent): void;
}

/** A connection that reconnects automatically, to any of the configured nodes. Callers open their own channels. */
export class ReconnectingConnection extends ConnectionWaiter {
  /** The `frame_max` negotiated by the most recent connection. Before the first one, the configured limit. */
  frameBytes: number;
  private readonly manager: InstanceType<typeof AmqpConnectionManagerClass>;
  private readonly password: ConnectionPassword | undefined;
  /** The positions in `settings.nodes` of the nodes that refused their most recent attempt. */
  private readonly refusingNodes = new Set<number>();
  private state: 'connecting' | 'up' | 'down' | 'closed' = 'connecting';
  private socket = new AbortController();
  private current: Connection | undefined;
  private connectedAt = 0;
  /** The node of the most recent attempt, with the password that was sent to it. */
  private node: BrokerNode;
  private attempts = 0;
  private failures = 0;
  private refusedLogins = 0;
  /** Why the password function failed for the current attempt. */
  private passwordError: RabbitError | undefined;
  /** Why we destroyed the socket of the current connection, if we did. */
  private dropReason: string | undefined;
  private reason: string | undefined;

  constructor(
    private readonly role: ConnectionRole,
    private readonly settings: ConnectionSettings,
    private readonly listener: ConnectionListener,
  ) {
    super();
    catchHandshakeErrors();
    const { passwordFunction, connectTimeout, frameMax, nodes } = settings;
    this.frameBytes = frameMax || Infinity;
    this.node = nodes[0]!;
    this.password =
      passwordFunction &&
      new ConnectionPassword(passwordFunction, connectTimeout, role, (event) => listener.report(event));
    this.manager = new AmqpConnectionManagerClass(undefined, { findServers: () => this.nextAttempt() });
    this.manager.on('connect', ({ connection }: { connection: unknown }) =>
      this.onConnect(connection as ChannelModel),
    );
    this.manager.on('connectFailed', ({ err }) => this.onConnectFailed(err));
    this.manager.on('disconnect', ({ err }) => this.onDisconnect(err));
    this.manager.on('blocked', ({ reason }) => this.onBlocked(reason));
    this.manager.on('unblocked', () => this.onUnblocked());
  }

  connect(): void {
    this.reason = this.password ? WAITING_FOR_PASSWORD : this.noResponseYet();
    this.renewSocket();
    this.manager.connect().catch(ignore);
  }

  /** Closes the connection gracefully, and destroys the socket if the deadline passes first. */
  async close(deadline: AbortSignal): Promise<void> {
    const connection = this.current;
    this.state = 'closed';
    this.reason = undefined;
    this.rejectWaiters();
    this.password?.close();
    const closed = this.manager.close().catch(ignore);
    if (connection) await unlessAborted(waitBriefly(closed), deadline).catch(ignore);
    // amqp-connection-manager may be about to open a socket, so let it do that before aborting. Given a signal that is
    // already aborted, Node still connects, leaves a socket that nobody can close, and crashes with TLS.
    else await nextTurn();
    this.endCurrent();
    this.socket.abort();
  }

  status(): ConnectionStatus {
    const { role, current: connection } = this;
    if (this.state !== 'up' || !connection) return { role, state: this.state, reason: this.reason };
    const { overdue } = connection.heartbeats;
    if (overdue !== undefined) {
      const reason = `No data has been received from ${connection.node} for ${seconds(overdue)}, not even a heartbeat.`;
      return { role, state: 'down', reason };
    }
    const warning = this.password?.failure;
    const open = { role, node: connection.node, ...(warning !== undefined && { warning }) };
    if (connection.blocked === undefined) return { ...open, state: 'up' };
    return { ...open, state: 'blocked', reason: connection.blocked };
  }

  /** Sets the reason that `status()` reports while the connection is not up. */
  setReason(reason: string): void {
    if (this.state === 'connecting' || this.state === 'down') this.reason = reason;
  }

  /**
   * Gives amqp-connection-manager one node at a time, so that it asks again before each attempt. A failure is an empty
   * list, because after a rejection the manager would dial the previous node with the previous password.
   */
  private async nextAttempt(): Promise<Options.Connect[]> {
    this.passwordError = undefined;
    let password: string | undefined;
    try {
      password = await this.password?.forLogin();
    } catch (error) {
      this.passwordError = error as RabbitError;
      return [];
    }
    if (this.reason === WAITING_FOR_PASSWORD) this.reason = this.noResponseYet();
    const { nodes } = this.settings;
    const node = nodes[this.attempts++ % nodes.length]!;
    this.node = { ...node, password: password ?? node.password };
    return [connectOptions(this.node, this.settings)];
  }

  private noResponseYet(): string {
    return `No response from ${this.settings.nodes.map(addressOf).join(' or ')} yet.`;
  }

  private onConnect(model: ChannelModel): void {
    if (this.state === 'closed') return;
    const unsupported = checkAmqplib(model);
    if (unsupported) {
      this.setReason(unsupported.message);
      return this.listener.refused(unsupported);
    }
    const connection = new Connection(model, addressOf(this.node), this.settings.heartbeat);
    this.current = connection;
    this.frameBytes = frameBytesOf(model);
    this.connectedAt = systemClock.monotonic();
    this.refusingNodes.clear();
    this.refusedLogins = 0;
    if (repeatMissedClose(model)) return;
    this.password?.startRenewing(connection, (reason) => this.drop(reason));
    this.reason = 'the topology is not declared yet';
    this.listener.prepare(connection).then(() => {
      if (!connection.alive || this.state === 'closed') return;
      this.state = 'up';
      this.reason = undefined;
      this.setReady(connection);
      this.listener.report({ type: 'connection.up', role: this.role, node: connection.node });
    }, ignore);
  }

  private onConnectFailed(failure: unknown): void {
    const { node, passwordError } = this;
    if (passwordError) {
      this.retryLater(passwordError.message);
      return this.listener.refused(passwordError);
    }
    const { error, isPermanent } = explainConnectFailure(failure, node, this.settings);
    // The password may have been rotated just after the function returned it, so ask once more before giving up.
    const asksAgain = this.password && error.code === 'ACCESS_REFUSED' && ++this.refusedLogins === 1;
    const position = (this.attempts - 1) % this.settings.nodes.length;
    if (isPermanent && !asksAgain) this.refusingNodes.add(position);
    else this.refusingNodes.delete(position);
    this.retryLater(error.message);
    if (this.refusingNodes.size === this.settings.nodes.length) this.listener.refused(error);
  }

  /** Destroys the socket, which starts a reconnect. A graceful close would hang while the broker blocks us. */
  private drop(reason: string): void {
    this.dropReason = reason;
    this.socket.abort();
  }

  private onDisconnect(failure: unknown): void {
    const block = this.current?.heartbeats.recentEventLoopBlock();
    const cause = this.dropReason ?? printable(errorMessage(failure ?? 'closed'));
    const reason =
      `Lost the connection to ${this.current?.node}: ${cause}` +
      (block === undefined
        ? ''
        : `. The event loop was blocked, or the process suspended, for ${seconds(block)}, so no heartbeat was ` +
          'sent. Move long synchronous work to a worker thread, or raise connection.heartbeat.');
    if (systemClock.monotonic() - this.connectedAt > STABLE_AFTER) this.failures = 0;
    this.endCurrent(failure);
    this.retryLater(reason);
  }

  /** amqp-connection-manager reads its retry delay and socket options after each event, so both can be set here. */
  private retryLater(reason: string): void {
    if (this.state === 'closed') {
      this.manager.reconnectTimeInSeconds = 0;
      return;
    }
    const isNewOutage = this.state === 'up' || (this.state === 'connecting' && this.failures === 0);
    if (this.state === 'up') this.state = 'down';
    this.reason = reason;
    this.failures += 1;
    this.manager.reconnectTimeInSeconds =
      backoff(Math.ceil(this.failures / this.settings.nodes.length)) / 1000;
    this.renewSocket();
    if (isNewOutage) this.listener.report({ type: 'connection.down', role: this.role, reason });
  }

  /** Destroys the previous socket, because amqplib only half-closes a socket after missed heartbeats. */
  private renewSocket(): void {
    this.socket.abort();
    this.socket = new AbortController();
    this.manager.connectionOptions = socketOptions(this.settings, this.role, this.socket.signal);
  }

  private endCurrent(failure?: unknown): void {
    this.password?.stopRenewing();
    this.current?.end(failure);
    this.current = undefined;
    this.dropReason = undefined;
  }

  private onBlocked(reason: string): void {
    if (this.current) this.current.blocked = reason;
    this.listener.report({ type: 'connection.blocked', role: this.role, reason });
  }

  private onUnblocked(): void {
    this.current?.unblock();
    this.listener.report({ type: 'connection.unblocked', role: this.role });
  }
}

function seconds(milliseconds: number): string {
  return `${Math.round(milliseconds / 1000)} s`;
}
