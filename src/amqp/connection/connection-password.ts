import type { PasswordFunction } from '../../config/rabbit-config.js';
import { shutdownError } from '../../transport/broker-errors.js';
import type { ConnectionEvent, ConnectionRole } from '../../transport/connection-status.js';
import { errorMessage } from '../../util/errors.js';
import { callPasswordFunction, type Password } from './call-password-function.js';
import type { Connection } from './connection.js';
import { PasswordRenewal } from './password-renewal.js';

/** The password of one `ReconnectingConnection`, when `connection.password` is a function. Reports its failures. */
export class ConnectionPassword {
  /** Why the most recent call of the function failed, until a call succeeds. */
  failure: string | undefined;
  private readonly closing = new AbortController();
  private atLogin: Password | undefined;
  private renewal: PasswordRenewal | undefined;

  constructor(
    private readonly passwordFunction: PasswordFunction,
    private readonly timeout: number,
    private readonly role: ConnectionRole,
    private readonly report: (event: ConnectionEvent) => void,
  ) {}

  /** Gets the password for a connection attempt. Rejects with a `RabbitError`. */
  async forLogin(): Promise<string> {
    const { signal } = this.closing;
    try {
      signal.throwIfAborted();
      this.atLogin = await callPasswordFunction(this.passwordFunction, this.timeout, signal);
    } catch (error) {
      if (!signal.aborted) this.onFailed(errorMessage(error));
      throw error;
    }
    this.failure = undefined;
    return this.atLogin.password;
  }

  /** Keeps the password from the last `forLogin` renewed on `connection`, until `stopRenewing`. */
  startRenewing(connection: Connection, onExpired: (reason: string) => void): void {
    if (this.atLogin?.expiresAt === undefined) return;
    this.renewal = new PasswordRenewal(
      {
        getPassword: (stop): Promise<Password> =>
          callPasswordFunction(this.passwordFunction, this.timeout, stop),
        updateSecret: (password): Promise<void> => connection.updateSecret(password),
        onRenewed: (expiresAt): void => this.onRenewed(expiresAt),
        onUnchanged: (): void => void (this.failure = undefined),
        onFailed: (reason): void => this.onFailed(reason),
        onExpired,
      },
      this.atLogin,
    );
  }

  stopRenewing(): void {
    this.renewal?.stop();
    this.renewal = undefined;
  }

  close(): void {
    this.closing.abort(shutdownError());
    this.stopRenewing();
  }

  private onRenewed(expiresAt: number | undefined): void {
    this.failure = undefined;
    this.report({ type: 'password.renewed', role: this.role, expiresAt });
  }

  private onFailed(reason: string): void {
    this.failure = reason;
    this.report({ type: 'password.failed', role: this.role, reason });
  }
}
