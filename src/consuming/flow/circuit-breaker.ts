import type { BreakerSettings } from '../../config/settings.js';
import type { Clock } from '../../util/clock.js';
import { PermanentError } from '../../util/errors.js';
import { NotReadyError } from '../delivery/not-ready-error.js';
import type { AttemptResult } from '../settlement/decide.js';
import { WaitQueue } from '../../util/wait-queue.js';

/** What a handler call shows about the services that it depends on. A bad or early message shows nothing. */
export type CallHealth = 'works' | 'fails' | 'none';

export function callHealthOf(result: AttemptResult): CallHealth {
  if (result.kind === 'done') return 'works';
  if (result.kind === 'declined') return result.faulty ? 'fails' : 'none';
  if (result.kind !== 'failed') return 'none';
  return result.error instanceof PermanentError || result.error instanceof NotReadyError ? 'none' : 'fails';
}

/** Opens after `failures` failures within `within`. While open, it starts only one test message (probe) per `pause`. */
export class CircuitBreaker {
  /** In the `ready` phase the breaker's pause is over, and the next message becomes the probe. */
  private phase: 'closed' | 'open' | 'ready' | 'probing' = 'closed';
  private failedAt: number[] = [];
  private readonly waiters = new WaitQueue();
  private failedWhileOpen = false;
  private pausedUntil = 0;
  private cancelPause: (() => void) | undefined;

  constructor(
    private readonly settings: BreakerSettings,
    private readonly clock: Clock,
    private readonly onChange: (open: boolean) => void,
  ) {}

  get state(): 'closed' | 'open' | 'probing' {
    return this.phase === 'ready' ? 'open' : this.phase;
  }

  /** One failure is not yet an outage. Otherwise, with `failures: 1`, a bad message would never use up its attempts. */
  get isOutageConfirmed(): boolean {
    return this.phase !== 'closed' && (this.settings.failures > 1 || this.failedWhileOpen);
  }

  /**
   * Waits until the message may run, or resolves to false if cancelled. A probe's result must be passed to `record`.
   */
  async acquire(): Promise<'freely' | 'as-probe' | false> {
    this.startPauseTimer();
    while (this.phase === 'open' || this.phase === 'probing') {
      if (!(await this.waiters.wait())) return false;
      this.startPauseTimer();
    }
    if (this.phase === 'closed') return 'freely';
    this.phase = 'probing';
    return 'as-probe';
  }

  record(health: CallHealth, isProbe: boolean): void {
    if (health === 'fails') this.failedWhileOpen = this.phase !== 'closed';
    if (!isProbe) {
      if (health === 'fails' && this.phase === 'closed') this.countFailure();
    } else if (health === 'fails') {
      this.pause();
    } else if (health === 'none') {
      this.allowProbe();
    } else {
      this.phase = 'closed';
      this.onChange(false);
      this.waiters.wakeAll(true);
    }
  }

  /**
   * Cancels the waiting messages. The breaker stays open, but its timer is cleared so as not to outlive the consumer.
   */
  cancelWaiting(): void {
    this.waiters.wakeAll(false);
    this.cancelPause?.();
    this.cancelPause = undefined;
  }

  private countFailure(): void {
    const now = this.clock.monotonic();
    this.failedAt.push(now);
    while (now - this.failedAt[0]! > this.settings.within) this.failedAt.shift();
    if (this.failedAt.length < this.settings.failures) return;
    this.failedAt = [];
    this.pause();
    this.onChange(true);
  }

  private pause(): void {
    this.phase = 'open';
    this.pausedUntil = this.clock.monotonic() + this.settings.pause;
    if (this.waiters.length > 0) this.startPauseTimer();
  }

  private startPauseTimer(): void {
    if (this.phase !== 'open' || this.cancelPause) return;
    const remaining = this.pausedUntil - this.clock.monotonic();
    if (remaining > 0) this.cancelPause = this.clock.after(remaining, () => this.allowProbe());
    else this.allowProbe();
  }

  private allowProbe(): void {
    this.cancelPause = undefined;
    this.phase = 'ready';
    this.waiters.wakeNext();
  }
}
