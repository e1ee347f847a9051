import { credentials, type Options } from 'amqplib';
import type { BrokerNode, ConnectionSettings } from '../../config/settings.js';
import type { ConnectionRole } from '../../transport/connection-status.js';
import { CONNECTION_NAME } from '../amqplib-internals.js';

/** The handshake with one node is limited, so that an unresponsive node leaves time to try the others. */
const HANDSHAKE_TIMEOUT = 5000;

/** An options object, unlike a URL, allows any password. amqplib still percent-decodes the vhost, so escape that. */
export function connectOptions(
  { secure, host, port, vhost, username, password }: BrokerNode,
  { heartbeat, frameMax, channelMax }: ConnectionSettings,
): Options.Connect {
  return {
    protocol: secure ? 'amqps' : 'amqp',
    hostname: host,
    port,
    vhost: vhost.replaceAll('%', '%25'),
    username,
    password,
    heartbeat: Math.ceil(heartbeat / 1000),
    frameMax,
    channelMax,
  };
}

/** The second argument of amqplib's `connect`. Aborting `signal` destroys the socket. */
export function socketOptions(
  { tls, auth, connectTimeout }: ConnectionSettings,
  role: ConnectionRole,
  signal: AbortSignal,
): object {
  return {
    ...tls,
    ca: tls?.ca && [...tls.ca],
    ...(auth === 'external' && { credentials: credentials.external() }),
    // Set explicitly, so that NODE_TLS_REJECT_UNAUTHORIZED cannot turn off certificate checks.
    rejectUnauthorized: true,
    noDelay: true,
    // amqplib pauses writing at this mark, and Node 20's default of 16 KiB would cause many small system calls.
    writableHighWaterMark: 256 * 1024,
    // With `heartbeat: 0`, TCP keep-alive is the only way to detect a dead connection.
    keepAlive: true,
    keepAliveDelay: 30_000,
    timeout: Math.min(HANDSHAKE_TIMEOUT, connectTimeout),
    signal,
    clientProperties: { connection_name: `${CONNECTION_NAME} ${role}` },
  };
}
