import type { BreakerSettings } from '../../config/settings.js';
import type { Clock } from '../../message/clock.js';
import { PermanentError } from '../../message/errors.js';
import { ignore } from '../../message/waiting.js';
import type { Result } from '../decide.js';
import { WaitingLine } from './waiting-line.js';

/** What a handler call says about its dependencies. A message that is bad in itself says nothing. */
export type Evidence = 'works' | 'fails' | 'none';

export function evidenceOf(result: Result): Evidence {
  if (result.kind === 'done') return 'works';
  return result.kind === 'failed' && !(result.error instanceof PermanentError) ? 'fails' : 'none';
}

/** Opens after `failures` within `within`. Then nothing starts, but for one probe after each `pause`. */
export class Breaker {
  /** In `ready`, the pause is over and the next message to come is the probe. */
  private phase: 'closed' | 'open' | 'ready' | 'probing' = 'closed';
  private failedAt: number[] = [];
  private readonly line = new WaitingLine();
  private cancelPause: () => void = ignore;

  constructor(
    private readonly settings: BreakerSettings,
    private readonly clock: Clock,
    private readonly onChange: (open: boolean) => void,
  ) {}

  get state(): 'closed' | 'open' | 'probing' {
    return this.phase === 'ready' ? 'open' : this.phase;
  }

  /** Resolves to how the message may pass, or to false if it was sent away. A probe must be recorded. */
  async take(): Promise<'freely' | 'as-probe' | false> {
    while (this.phase === 'open' || this.phase === 'probing') {
      if (!(await this.line.join())) return false;
    }
    if (this.phase === 'closed') return 'freely';
    this.phase = 'probing';
    return 'as-probe';
  }

  record(evidence: Evidence, isProbe: boolean): void {
    if (!isProbe) {
      if (evidence === 'fails' && this.phase === 'closed') this.countFailure();
    } else if (evidence === 'fails') {
      this.pause();
    } else if (evidence === 'none') {
      this.invite();
    } else {
      this.phase = 'closed';
      this.onChange(false);
      this.line.releaseAll(true);
    }
  }

  /** Sends the waiting away. The pause ends too, so that no timer outlives the consumer. */
  dismiss(): void {
    this.line.releaseAll(false);
    this.cancelPause();
    if (this.phase === 'open') this.phase = 'ready';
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
    this.cancelPause = this.clock.after(this.settings.pause, () => this.invite());
  }

  private invite(): void {
    this.phase = 'ready';
    this.line.admitOne();
  }
}
