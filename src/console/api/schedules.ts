import { checkScheduleId, checkScheduleTime } from '../../outbox/schedules/schedule-input.js';
import { CronTimes } from '../../util/cron.js';
import { RabbitError } from '../../util/errors.js';
import type { Calls, ScheduleChange, ScheduleList } from '../api-types.js';
import { previewPayload } from './body.js';
import type { CallContext, ConsoleSource } from './source.js';

const PAGE_SIZE = 50;

type Database = NonNullable<ConsoleSource['database']>;

export async function listSchedules(
  { source }: CallContext,
  { prefix = '', after }: Calls['schedules']['input'],
): Promise<ScheduleList> {
  const { database, redact, transport } = source;
  const found = await database?.schedules.list({ prefix, after, limit: PAGE_SIZE + 1 });
  return {
    waiting: found?.slice(0, PAGE_SIZE).map(({ scheduleId, deliverAt, exchange, routingKey, payload }) => ({
      id: scheduleId,
      at: deliverAt.getTime(),
      exchange,
      routingKey,
      preview: previewPayload(payload, redact),
      isSagaTimeout: isSagaTimeout(source, scheduleId),
    })),
    after: found?.[PAGE_SIZE] && found[PAGE_SIZE - 1]!.cursor,
    recurring: source
      .plan()
      .settings.schedules.filter(({ key }) => key.startsWith(prefix))
      .map(({ key, cron, timeZone, exchange, routingKey, payload }) => ({
        id: key,
        cron,
        timeZone,
        exchange,
        routingKey,
        at: new CronTimes(cron, timeZone).next(1, transport.clock.now())[0],
        preview: previewPayload(payload, redact),
      })),
  };
}

export function cancelSchedule(
  { source }: CallContext,
  { id }: Calls['cancelSchedule']['input'],
): Promise<ScheduleChange> {
  return change(source, id, ({ schedules, pool }) => schedules.cancel(pool, id));
}

export function moveSchedule(
  { source }: CallContext,
  { id, at }: Calls['moveSchedule']['input'],
): Promise<ScheduleChange> {
  const time = at === undefined ? { delay: 0 } : { deliverAt: new Date(at) };
  const due = checkScheduleTime(time, source.transport.clock.now());
  return change(source, id, ({ schedules, pool }) => schedules.reschedule(pool, id, due));
}

async function change(
  source: ConsoleSource,
  id: string,
  apply: (database: Database) => Promise<boolean>,
): Promise<ScheduleChange> {
  const { database } = source;
  if (isSagaTimeout(source, checkScheduleId(id)))
    throw new RabbitError('REFUSED', "This is a saga's timeout, which only the saga's own steps may change.");
  return {
    wasWaiting:
      database !== undefined && (await database.schedules.tables.exist()) && (await apply(database)),
  };
}

/** A saga keeps its own record of each timeout, and promises that none runs early. */
function isSagaTimeout({ sagas }: ConsoleSource, id: string): boolean {
  return sagas !== undefined && id.startsWith('saga:');
}
