import type { BrokerNode, ConnectionSettings } from '../../config/settings.js';
import { quote } from '../../message/message.js';
import { errorMessage, RabbitError } from '../../util/errors.js';

/** A login must fit in one frame, of 4 KiB before RabbitMQ 4.1 and 8 KiB since. Otherwise the broker just disconnects. */
const LONG_PASSWORD_BYTES = 3500;

export interface ConnectFailure {
  readonly error: RabbitError;
  /** True if retrying the same node is unlikely to help, as with a wrong password. */
  readonly isPermanent: boolean;
}

export function addressOf({ host, port }: BrokerNode): string {
  return host.includes(':') ? `[${host}]:${port}` : `${host}:${port}`;
}

/** Explains a failed connection attempt. amqplib's error is not kept as `cause`, since it can contain credentials. */
export function explainConnectFailure(
  failure: unknown,
  node: BrokerNode,
  { auth, passwordFunction }: ConnectionSettings,
): ConnectFailure {
  const text = errorMessage(failure);
  const { code = '' } = failure as { code?: string };
  const broker = `RabbitMQ at ${addressOf(node)}`;
  const isExternal = auth === 'external';
  const user = isExternal ? "the client certificate's user" : `user ${quote(node.username)}`;

  if (text.includes('ACCESS-REFUSED')) {
    const password = passwordFunction ? 'what the connection.password function returns' : 'the password';
    const check = isExternal
      ? "that a user has the name that the broker's ssl_cert_login_from takes from the certificate"
      : `the user name and ${password}`;
    return permanentFailure('ACCESS_REFUSED', `${broker} refused the login of ${user}. Check ${check}.`);
  }
  if (text.includes('Expected ConnectionOpenOk')) {
    return permanentFailure(
      'ACCESS_REFUSED',
      `${broker} refused the vhost ${quote(node.vhost)} to ${user}. Check that the vhost exists and runs, ` +
        'that the user has permissions in it, and that no connection limit is reached.',
    );
  }
  if (text.includes('SASL mechanism')) {
    return permanentFailure(
      'ACCESS_REFUSED',
      isExternal
        ? `${broker} does not accept logins by certificate. Enable its rabbitmq_auth_mechanism_ssl plugin, and ` +
            'add EXTERNAL to its auth_mechanisms.'
        : `${broker} does not accept password logins. Add PLAIN to its auth_mechanisms.`,
    );
  }
  if (code === 'ENOTFOUND') {
    return permanentFailure(
      'CONNECTION_FAILED',
      `The host ${quote(node.host)} does not exist. Check its name.`,
    );
  }
  if (/CERT|^ERR_(TLS|SSL|OSSL)_|^UNABLE_TO_/.test(code)) {
    return permanentFailure(
      'CONNECTION_FAILED',
      `TLS with ${broker} failed: ${text.trim()} (${code}). Check the port, and the certificates and the ` +
        'servername in connection.tls.',
    );
  }
  const isCutOff = code === 'ECONNRESET' || text.includes('during opening handshake');
  const mayExpectTls = !node.secure && isCutOff;
  const sizeAdvice =
    isCutOff && Buffer.byteLength(node.password) > LONG_PASSWORD_BYTES
      ? " The password or token may also be too long for the broker's initial_frame_max: raise that setting."
      : '';
  const advice = `Check that it is running, and the host and the port${mayExpectTls ? ', and whether that port expects TLS' : ''}.`;
  const cause = failure instanceof AggregateError ? code : text;
  return {
    isPermanent: false,
    error: new RabbitError('CONNECTION_FAILED', `Cannot reach ${broker}: ${cause}. ${advice}${sizeAdvice}`),
  };
}

function permanentFailure(code: 'ACCESS_REFUSED' | 'CONNECTION_FAILED', message: string): ConnectFailure {
  return { isPermanent: true, error: new RabbitError(code, message) };
}
