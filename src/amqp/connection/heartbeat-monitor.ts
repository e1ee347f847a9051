import { systemClock } from '../../util/clock.js';

const TICK = 500;

/** Detects missed broker heartbeats sooner than amqplib does, and detects a blocked event loop. */
export class HeartbeatMonitor {
  private readonly timer: NodeJS.Timeout | undefined;
  private bytes = 0;
  /** Time without data from the broker. It grows only on timer ticks, so a blocked event loop does not add to it. */
  private silence = 0;
  private tickedAt = systemClock.monotonic();
  private block = { length: 0, endedAt: -Infinity };

  constructor(
    private readonly heartbeat: number,
    private readonly bytesRead: () => number,
  ) {
    if (heartbeat > 0) this.timer = setInterval(() => this.tick(), TICK).unref();
  }

  /** Milliseconds since the broker last sent anything, if a heartbeat is overdue. Otherwise undefined. */
  get overdue(): number | undefined {
    return this.silence > this.heartbeat + Math.max(this.heartbeat / 4, 1000) ? this.silence : undefined;
  }

  /** How long the event loop was just blocked, if that was long enough to miss a heartbeat. Otherwise undefined. */
  recentEventLoopBlock(): number | undefined {
    if (!this.timer) return undefined;
    this.noteBlock();
    const { length, endedAt } = this.block;
    return systemClock.monotonic() - endedAt < this.heartbeat ? length : undefined;
  }

  stop(): void {
    clearInterval(this.timer);
  }

  private tick(): void {
    this.noteBlock();
    const bytes = this.bytesRead();
    this.silence = bytes === this.bytes ? this.silence + TICK : 0;
    this.bytes = bytes;
  }

  private noteBlock(): void {
    const now = systemClock.monotonic();
    if (now - this.tickedAt > this.heartbeat + TICK)
      this.block = { length: now - this.tickedAt, endedAt: now };
    this.tickedAt = now;
  }
}
