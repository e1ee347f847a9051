import type { INestApplicationContext } from '@nestjs/common';
import { RabbitConsumers, RabbitModule } from 'nestjs-warren';
import { Outbox, OutboxModule } from 'nestjs-warren/outbox';
import { Pool } from 'pg';
import { moduleOf, startApp } from '../app.js';
import { PREFETCH } from '../libraries/library.js';
import { until } from '../load.js';
import { drain, timeEach } from '../outbox.js';
import {
  inChunks,
  type Job,
  jobsOf,
  scheduleIdOf,
  type Scheduler,
  type Servers,
  sleepUntil,
} from './scheduler.js';

const TABLE = 'warren_outbox_schedules';

/** Copies the row of the schedule `template`, with a new id, due time and body for each job. */
const LOAD = `
  INSERT INTO ${TABLE} (schedule_id, due_at, body, exchange, routing_key, mandatory, properties)
  SELECT job.schedule_id, to_timestamp(due / 1000.0),
    convert_to(format('{"id":%s,"due":%s,"note":"%s"}', id, due, $4::text), 'UTF8'),
    exchange, routing_key, mandatory, properties
  FROM ${TABLE} AS template, unnest($1::text[], $2::int[], $3::bigint[]) AS job (schedule_id, id, due)
  WHERE template.schedule_id = 'template'`;

async function start({
  brokerUrl,
  databaseUrl,
}: Servers): Promise<{ app: INestApplicationContext; pool: Pool }> {
  const pool = new Pool({ connectionString: databaseUrl, max: 15 });
  const config = { connection: { url: brokerUrl }, queues: { scheduled: { prefetch: PREFETCH }, sink: {} } };
  const imports = [RabbitModule.forRoot({ config }), OutboxModule.forRoot({ pool })];
  return { app: await startApp(moduleOf({ imports })), pool };
}

async function load(outbox: Outbox, pool: Pool, queue: string, jobs: Iterable<Job>): Promise<void> {
  await outbox.transaction(async (tx) => {
    await outbox.send(tx, queue, null, { scheduleId: 'template', delay: '1d' });
    for (const chunk of inChunks(jobs, 50_000)) {
      const ids = chunk.map(({ id }) => id);
      await tx.query(LOAD, [ids.map(scheduleIdOf), ids, chunk.map(({ due }) => due), chunk[0]!.note]);
    }
    await outbox.cancel(tx, 'template');
  });
  // Otherwise autovacuum would do this work for the loaded rows during a measurement.
  await pool.query(`VACUUM ANALYZE ${TABLE}`);
}

export async function startWarrenScheduler(
  servers: Servers,
  handler: (job: Job) => void,
): Promise<Scheduler> {
  const { app, pool } = await start(servers);
  const outbox = app.get(Outbox);
  await app.get(RabbitConsumers).subscribe('scheduled', handler);

  // A client emits `drain` when the server has answered its queries, and the module sends them one at a time.
  let requests = 0;
  const count = (): number => requests++;
  pool.on('acquire', (client) => client.off('drain', count).on('drain', count));

  return {
    schedule: (job) =>
      outbox.transaction((tx) =>
        outbox.send(tx, 'scheduled', job, { scheduleId: scheduleIdOf(job.id), deliverAt: job.due }),
      ),
    cancel: (id) => outbox.transaction((tx) => outbox.cancel(tx, scheduleIdOf(id))),
    load: (jobs) => load(outbox, pool, 'scheduled', jobs),
    countWaiting: async () => Number((await pool.query(`SELECT count(*) FROM ${TABLE}`)).rows[0].count),
    countRequests: () => requests,
  };
}

/** Milliseconds per message until the broker has confirmed it, from the outbox table and from the schedule table. */
export interface Departures {
  readonly relay: number;
  readonly scheduled: number;
}

/** Nothing consumes here, because a consumer's share of the time would make the two rates look closer than they are. */
export async function measureDepartures(run: Servers & { count: number; lead: number }): Promise<Departures> {
  const { app, pool } = await start(run);
  await drain(app, pool, Math.ceil(run.count / 10));
  const relay = await drain(app, pool, run.count);

  const due = Date.now() + run.lead;
  await load(
    app.get(Outbox),
    pool,
    'sink',
    jobsOf(-run.count, 0, () => due),
  );
  await sleepUntil(due);
  // Both tables lose their oldest rows first, so it is cheap to look for the newest.
  const unsent = `(SELECT FROM ${TABLE} WHERE due_at <= now() ORDER BY due_at DESC, position DESC LIMIT 1)
    UNION ALL (SELECT FROM warren_outbox ORDER BY id DESC LIMIT 1)`;
  const allLeft = (): Promise<void> => until(async () => (await pool.query(unsent)).rowCount === 0);
  return { relay, scheduled: await timeEach(app, run.count, allLeft) };
}
