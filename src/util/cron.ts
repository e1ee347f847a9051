import { Cron } from 'croner';

/** The times of a cron expression in a time zone, in milliseconds since the epoch. */
export class CronTimes {
  private readonly cron: Cron;

  /** Throws if the expression is invalid. */
  constructor(expression: string, timeZone: string) {
    // croner would read text with a colon as a single date.
    if (expression.includes(':')) throw new TypeError('it contains a colon');
    // "no-wildcard" applies the daylight saving rule of `30 2 * * *` to lists too, such as `30 2,14 * * *`.
    // "sloppyRanges" accepts `0/5`, as Spring and Quartz write it.
    this.cron = new Cron(expression, {
      timezone: timeZone,
      mode: '5-or-6-parts',
      fixedTimeRule: 'no-wildcard',
      sloppyRanges: true,
    });
  }

  /** The first `count` times after `after`, and not after `until`. */
  next(count: number, after: number, until = Infinity): number[] {
    const times: number[] = [];
    while (times.length < count) {
      const time = this.cron.nextRun(new Date(times.at(-1) ?? after))?.getTime();
      if (time === undefined || time > until) break;
      times.push(time);
    }
    return times;
  }

  /** The last `count` times after `after`, and not after `until`, oldest first. The span may hold millions of times. */
  last(count: number, after: number, until: number): number[] {
    if (count === 0 || until <= after) return [];
    const oldest = this.cron.previousRuns(count + 1, new Date(until + 1)).at(-1);
    return this.next(Infinity, Math.max(after, (oldest?.getTime() ?? after) - 1), until).slice(-count);
  }
}
