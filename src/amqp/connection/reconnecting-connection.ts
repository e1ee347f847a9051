import { setImmediate as nextTurn } from 'node:timers/promises';
import type { ChannelModel, Options } from 'amqplib';
import type { BrokerNode, ConnectionSettings } from '../../config/settings.js';
import { printable } from '../../message/message.js';
import type { ConnectionEvent, ConnectionRole, ConnectionStatus } from '../../transport/connection-status.js';
import { backoff, ignore, unlessAborted } from '../../util/async.js';
import { systemClock } from '../../util/clock.js';
import { errorMessage, type RabbitError } from '../../util/errors.js';
import { checkAmqplib } from '../amqplib-check.js';
import {
  catchHandshakeErrors,
  CONNECTION_NAME,
  frameBytesOf,
  repeatMissedClose,
} from '../amqplib-internals.js';
import { AmqpConnectionManagerClass } from '../connection-manager.js';
import { addressOf, explainConnectFailure } from './connect-errors.js';
import { Connection, STABLE_AFTER, waitBriefly } from './connection.js';
import { ConnectionWaiter } from './connection-waiter.js';

/** The handshake with one node is limited, so that an unresponsive node leaves time to try the others. */
const HANDSHAKE_TIMEOUT = 5000;

export interface ConnectionListener {
  /** Sets up a new connection. The state becomes `up` when this resolves, if the connection is still open. */
  prepare(connection: Connection): Promise<void>;
  /** Called when every node has refused the connection for a reason that retrying will not fix. */
  refused(error: RabbitError): void;
  report(event: ConnectionEvent): void;
}

/** A connection that reconnects automatically, to any of the configured nodes. Callers open their own channels. */
export class ReconnectingConnection extends ConnectionWaiter {
  /** The `frame_max` negotiated by the most recent connection. */
  frameBytes: number = Infinity;
  private readonly manager: InstanceType<typeof AmqpConnectionManagerClass>;
  private readonly nodes: Map<unknown, BrokerNode>;
  private readonly refusingNodes = new Set<BrokerNode>();
  private state: 'connecting' | 'up' | 'down' | 'closed' = 'connecting';
  private socket = new AbortController();
  private current: Connection | undefined;
  private connectedAt = 0;
  private failures = 0;
  private reason: string | undefined;

  constructor(
    private readonly role: ConnectionRole,
    private readonly settings: ConnectionSettings,
    private readonly listener: ConnectionListener,
  ) {
    super();
    catchHandshakeErrors();
    this.nodes = new Map(settings.nodes.map((node) => [connectOptions(node, settings.heartbeat), node]));
    this.manager = new AmqpConnectionManagerClass([...this.nodes.keys()] as Options.Connect[]);
    this.manager.on('connect', ({ connection, url }: { connection: unknown; url: unknown }) =>
      this.onConnect(connection as ChannelModel, this.nodes.get(url)!),
    );
    this.manager.on('connectFailed', ({ err, url }) => this.onConnectFailed(err, this.nodes.get(url)!));
    this.manager.on('disconnect', ({ err }) => this.onDisconnect(err));
    this.manager.on('blocked', ({ reason }) => this.onBlocked(reason));
    this.manager.on('unblocked', () => this.onUnblocked());
  }

  connect(): void {
    this.reason = `No response from ${this.settings.nodes.map(addressOf).join(' or ')} yet.`;
    this.renewSocket();
    this.manager.connect().catch(ignore);
  }

  /** Closes the connection gracefully, and destroys the socket if the deadline passes first. */
  async close(deadline: AbortSignal): Promise<void> {
    const connection = this.current;
    this.state = 'closed';
    this.reason = undefined;
    this.rejectWaiters();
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
    if (connection.blocked === undefined) return { role, state: 'up', node: connection.node };
    return { role, state: 'blocked', node: connection.node, reason: connection.blocked };
  }

  /** Sets the reason that `status()` reports while the connection is not up. */
  setReason(reason: string): void {
    if (this.state === 'connecting' || this.state === 'down') this.reason = reason;
  }

  private onConnect(model: ChannelModel, node: BrokerNode): void {
    if (this.state === 'closed') return;
    const unsupported = checkAmqplib(model);
    if (unsupported) {
      this.setReason(unsupported.message);
      return this.listener.refused(unsupported);
    }
    const connection = new Connection(model, addressOf(node), this.settings.heartbeat);
    this.current = connection;
    this.frameBytes = frameBytesOf(model);
    this.connectedAt = systemClock.monotonic();
    this.refusingNodes.clear();
    if (repeatMissedClose(model)) return;
    this.reason = 'the topology is not declared yet';
    this.listener.prepare(connection).then(() => {
      if (!connection.alive || this.state === 'closed') return;
      this.state = 'up';
      this.reason = undefined;
      this.setReady(connection);
      this.listener.report({ type: 'connection.up', role: this.role, node: connection.node });
    }, ignore);
  }

  private onConnectFailed(failure: unknown, node: BrokerNode): void {
    const { error, isPermanent } = explainConnectFailure(failure, node);
    if (isPermanent) this.refusingNodes.add(node);
    else this.refusingNodes.delete(node);
    this.retryLater(error.message);
    if (this.refusingNodes.size === this.nodes.size) this.listener.refused(error);
  }

  private onDisconnect(failure: unknown): void {
    const block = this.current?.heartbeats.recentEventLoopBlock();
    const reason =
      `Lost the connection to ${this.current?.node}: ${printable(errorMessage(failure ?? 'closed'))}` +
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
    this.manager.reconnectTimeInSeconds = backoff(Math.ceil(this.failures / this.nodes.size)) / 1000;
    this.renewSocket();
    if (isNewOutage) this.listener.report({ type: 'connection.down', role: this.role, reason });
  }

  /** Destroys the previous socket, because amqplib only half-closes a socket after missed heartbeats. */
  private renewSocket(): void {
    this.socket.abort();
    this.socket = new AbortController();
    const { tls, connectTimeout } = this.settings;
    const options = {
      ...tls,
      ca: tls?.ca && [...tls.ca],
      // Set explicitly, so that NODE_TLS_REJECT_UNAUTHORIZED cannot turn off certificate checks.
      rejectUnauthorized: true,
      noDelay: true,
      // amqplib pauses writing at this mark, and Node 20's default of 16 KiB would cause many small system calls.
      writableHighWaterMark: 256 * 1024,
      // With `heartbeat: 0`, TCP keep-alive is the only way to detect a dead connection.
      keepAlive: true,
      keepAliveDelay: 30_000,
      timeout: Math.min(HANDSHAKE_TIMEOUT, connectTimeout),
      signal: this.socket.signal,
      clientProperties: { connection_name: `${CONNECTION_NAME} ${this.role}` },
    };
    this.manager.connectionOptions = options;
  }

  private endCurrent(failure?: unknown): void {
    this.current?.end(failure);
    this.current = undefined;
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

/** An options object, unlike a URL, allows any password. amqplib still percent-decodes the vhost, so escape that. */
function connectOptions(
  { secure, host, port, vhost, username, password }: BrokerNode,
  heartbeat: number,
): Options.Connect {
  return {
    protocol: secure ? 'amqps' : 'amqp',
    hostname: host,
    port,
    vhost: vhost.replaceAll('%', '%25'),
    username,
    password,
    heartbeat: Math.ceil(heartbeat / 1000),
  };
}
