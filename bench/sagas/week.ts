import assert from 'node:assert';
import { createPgConfig } from '@electric-sql/pglite/node-postgres';
import { defineMessage, RabbitClient, RabbitModule } from 'nestjs-warren';
import { OutboxModule } from 'nestjs-warren/outbox';
import { OnTimeout, RabbitSaga, type SagaContext, SagaModule, Sagas, StartedBy } from 'nestjs-warren/sagas';
import { MemoryBroker } from 'nestjs-warren/testing';
import { Pool } from 'pg';
import { z } from 'zod';
import { moduleOf, startApp } from '../app.js';
import { stopwatch } from '../stats.js';

const Start = defineMessage<string>({ exchange: '', routingKey: 'week' });

@RabbitSaga('week', { state: z.int() })
class DailyReminders {
  @StartedBy(Start, (key) => key)
  start(_: string, saga: SagaContext<number>): void {
    saga.state = 0;
    saga.setTimeout('remind', '1d');
  }

  @OnTimeout('remind')
  remind(saga: SagaContext<number>): void {
    saga.send('reminders', ++saga.state);
    if (saga.state < 7) saga.setTimeout('remind', '1d');
    else saga.end('reminded');
  }
}

/** The milliseconds to start PGlite and the app, and then to run a saga's week, as a unit test would. */
export async function measureWeek(): Promise<{ start: number; week: number }> {
  const readStart = stopwatch();
  const [broker, pool] = [new MemoryBroker({ patience: '30s' }), new Pool(createPgConfig())];
  await pool.query('SELECT');
  const root = RabbitModule.forRoot({ transport: broker, config: { queues: { week: {}, reminders: {} } } });
  const imports = [root, OutboxModule.forRoot({ pool }), SagaModule.forRoot()];
  const app = await startApp(moduleOf({ imports }), [DailyReminders]);
  const start = readStart().milliseconds;

  const read = stopwatch();
  await app.get(RabbitClient).publish(Start, 'a');
  await broker.advance('7d');
  assert.equal((await app.get(Sagas).get('week', 'a'))?.outcome, 'reminded');
  return { start, week: read().milliseconds };
}
