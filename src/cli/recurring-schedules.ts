import { type Plan, resolveAddress } from '../topology/plan.js';
import { traceRoute } from '../topology/trace-route.js';
import { CronTimes } from '../util/cron.js';
import type { Warning } from './check/topology-warnings.js';
import { styled, type Terminal } from './terminal.js';

const TIMES_SHOWN = 3;

export interface RecurringSummary {
  readonly key: string;
  readonly cron: string;
  readonly timeZone: string;
  readonly next: readonly Date[];
}

export function summarizeRecurring({ settings }: Plan): RecurringSummary[] {
  return settings.schedules.map(({ key, cron, timeZone }) => {
    const next = new CronTimes(cron, timeZone).next(TIMES_SHOWN, Date.now()).map((time) => new Date(time));
    return { key, cron, timeZone, next };
  });
}

/** Prints each schedule with its next times, in its own time zone. */
export function printRecurring(schedules: readonly RecurringSummary[], terminal: Terminal): void {
  for (const { key, cron, timeZone, next } of schedules) {
    terminal.line(styled('cyan', 'schedule '), `${key}: ${cron} (${timeZone})`);
    // Swedish dates are written like ISO ones.
    for (const time of next)
      terminal.line(
        '  ',
        time.toLocaleString('sv-SE', { timeZone }),
        styled('dim', `  ${time.toISOString()}`),
      );
  }
}

export function findScheduleWarnings(plan: Plan): Warning[] {
  const { routing, settings } = plan;
  return settings.schedules
    .filter(({ exchange, routingKey }) =>
      traceRoute(routing, resolveAddress(plan, exchange, routingKey), { deadLetters: false }).every(
        ({ kind, name }) => kind !== 'queue' && !routing.isExternal(name),
      ),
    )
    .map(({ key }) => ({
      code: 'schedule-unroutable',
      path: `schedules.${key}`,
      message:
        'its messages reach no queue in this file, so they stay in the outbox until another service binds one',
    }));
}
