import { backoff, sleep, unlessAborted } from '../../util/async.js';
import { systemClock } from '../../util/clock.js';
import { errorMessage } from '../../util/errors.js';
import type { Password } from './call-password-function.js';

/** Limits how often the function is called while it keeps returning a cached password that is about to expire. */
const MIN_INTERVAL = 200;

/**
 * A connection is closed at most this long before its password expires. Otherwise the broker would refuse its publishes,
 * which fails them, whereas without a connection they wait.
 */
const EXPIRY_MARGIN = 1000;

export interface RenewalDependencies {
  getPassword(stop: AbortSignal): Promise<Password>;
  /** Resolves when the broker has accepted the password. If the broker refuses it, it closes the connection. */
  updateSecret(password: string): Promise<void>;
  onRenewed(expiresAt: number | undefined): void;
  /** Called if the function returns the current password and expiry again, as a cache does. */
  onUnchanged(): void;
  onFailed(reason: string): void;
  /** Called if the password is about to expire and could not be renewed. */
  onExpired(reason: string): void;
}

/** Renews the password of one open connection each time that half of its remaining lifetime has passed. */
export class PasswordRenewal {
  private readonly stopping = new AbortController();
  private cancelExpiry: (() => void) | undefined;
  /** Why the password has not been renewed yet, for the message that reports its expiry. */
  private obstacle = '';

  constructor(
    private readonly deps: RenewalDependencies,
    private current: Password,
  ) {
    void this.run();
  }

  stop(): void {
    this.stopping.abort();
    this.cancelExpiry?.();
  }

  private async run(): Promise<void> {
    const { signal } = this.stopping;
    this.watchExpiry();
    for (let failures = 0; this.current.expiresAt !== undefined;) {
      const halfLife = Math.max((this.current.expiresAt - systemClock.now()) / 2, MIN_INTERVAL);
      await sleep(systemClock, failures > 0 ? backoff(failures) : halfLife, signal);
      if (signal.aborted) return;
      try {
        await this.renew(signal);
        failures = 0;
      } catch (error) {
        if (signal.aborted) return;
        failures += 1;
        this.obstacle = errorMessage(error);
        this.deps.onFailed(this.obstacle);
      }
    }
  }

  private async renew(signal: AbortSignal): Promise<void> {
    this.obstacle = 'The connection.password function did not return in time.';
    const next = await this.deps.getPassword(signal);
    const isNewPassword = next.password !== this.current.password;
    if (isNewPassword) {
      this.obstacle = 'The broker did not confirm the new password, as happens during a resource alarm.';
      await unlessAborted(this.deps.updateSecret(next.password), signal);
    }
    signal.throwIfAborted();
    this.obstacle = 'The connection.password function returned no password that is valid for longer.';
    const hasNewExpiry = next.expiresAt !== this.current.expiresAt;
    this.current = next;
    if (hasNewExpiry) this.watchExpiry();
    if (isNewPassword || hasNewExpiry) this.deps.onRenewed(next.expiresAt);
    else this.deps.onUnchanged();
  }

  private watchExpiry(): void {
    this.cancelExpiry?.();
    if (this.current.expiresAt === undefined) return;
    const lifetime = this.current.expiresAt - systemClock.now();
    this.cancelExpiry = systemClock.after(
      Math.max(lifetime - Math.min(lifetime / 10, EXPIRY_MARGIN), 0),
      () => this.deps.onExpired(`its password expired before it could be renewed. ${this.obstacle}`.trim()),
    );
  }
}
