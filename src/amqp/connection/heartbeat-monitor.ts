import { systemClock } from '../../util/clock.js';

const TICK = 500;

/** Notices a broker that has gone quiet before amqplib gives up on it, and an event loop that stood still. */
export class HeartbeatMonitor {
  private readonly timer: NodeJS.Timeout | undefined;
  private bytes = 0;
  /** Counted in ticks, so that the time in which we could not read is not blamed on the broker. */
  private silence = 0;
  private tickedAt = systemClock.monotonic();
  private block = { length: 0, endedAt: -Infinity };

  constructor(
    private readonly heartbeat: number,
    private readonly bytesRead: () => number,
  ) {
    if (heartbeat > 0) this.timer = setInterval(() => this.tick(), TICK).unref();
  }

  /** For how long nothing has come, once a heartbeat is overdue. The broker sends something in each interval. */
  get overdue(): number | undefined {
    return this.silence > this.heartbeat + Math.max(this.heartbeat / 4, 1000) ? this.silence : undefined;
  }

  /** For how long the event loop was blocked just now, if that can have cost the connection. */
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
