import type { Clock } from '../util/clock.js';

/** Gives the current time as SQL. It is the database's time, or under a `MemoryBroker` the broker's virtual time. */
export class DatabaseClock {
  /** Without a `clock`, the time is always the database's. */
  constructor(private readonly clock?: Clock) {}

  get isVirtual(): boolean {
    return this.clock?.virtual !== undefined;
  }

  /** The time at which the expression is evaluated. */
  now(): string {
    return this.virtualTime() ?? 'clock_timestamp()';
  }

  /** The time at which the statement began. Unlike `now()`, PostgreSQL can use it to search an index. */
  statementStart(): string {
    return this.virtualTime() ?? 'statement_timestamp()';
  }

  /** The whole milliseconds from now until `time`, as text. Negative for a time in the past. */
  millisecondsUntil(time: string): string {
    return `ceil(extract(epoch FROM ${time} - ${this.now()}) * 1000)::text`;
  }

  private virtualTime(): string | undefined {
    return this.clock?.virtual && `'${new Date(this.clock.now()).toISOString()}'::timestamptz`;
  }
}

/** SQL for a timestamp as whole milliseconds since the epoch, in text, which no custom `pg` type parser changes. */
export function epochMilliseconds(time: string): string {
  return `round(extract(epoch FROM date_trunc('milliseconds', ${time})) * 1000)::text`;
}
