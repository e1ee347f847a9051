// One of three instances. It schedules a message for each row of `plans`, and later cancels or moves some of them.
// What the outbox answered is stored in the same transaction, so the table tells the truth after any crash.
import 'reflect-metadata';
import { randomInt } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Pool, type PoolClient } from 'pg';
import { RabbitModule } from '../../../src/index.js';
import { Outbox, OutboxModule } from '../../../src/outbox/index.js';

interface Plan {
  id: number;
  state: 'new' | 'to change' | 'waiting' | 'cancelled' | 'moved' | 'too late';
  message_id: string;
  due: number;
  act_at: number;
}

const pool = new Pool({ connectionString: process.argv[2] });

class ShopModule {}
Module({
  imports: [
    RabbitModule.forRoot({ config: JSON.parse(process.env.CONFIG!) }),
    OutboxModule.forRoot({ pool }),
  ],
})(ShopModule);
const app = await NestFactory.createApplicationContext(ShopModule, {
  logger: ['fatal'],
  abortOnError: false,
});
const outbox = app.get(Outbox);
console.log('ready');

/** Two in five are changed later: half of those long before they are due, and half at about the due time. */
async function schedule(tx: PoolClient, { id }: Plan): Promise<Partial<Plan>> {
  const isChanged = id % 5 < 2;
  const isDistant = isChanged && id % 2 === 0;
  const due = Date.now() + (isDistant ? 3_600_000 : randomInt(2000));
  const { messageId } = await outbox.send(tx, 'releases', id, { scheduleId: `plan:${id}`, deliverAt: due });
  const act_at = isDistant ? Date.now() : due + randomInt(-300, 50);
  return { state: isChanged ? 'to change' : 'waiting', message_id: messageId, due, act_at };
}

async function change(tx: PoolClient, { id }: Plan): Promise<Partial<Plan>> {
  if (id % 5 === 0) return { state: (await outbox.cancel(tx, `plan:${id}`)) ? 'cancelled' : 'too late' };
  const due = Date.now() + 1000;
  return (await outbox.reschedule(tx, `plan:${id}`, { deliverAt: due }))
    ? { state: 'moved', due }
    : { state: 'too late' };
}

/** Takes one step for some plans in the given state. Resolves to false if there were none. */
async function advance(tx: PoolClient, state: Plan['state'], step: typeof schedule) {
  const { rows } = await tx.query<Plan>(
    'SELECT * FROM plans WHERE state = $1 AND act_at <= $2 ORDER BY act_at LIMIT 50 FOR UPDATE SKIP LOCKED',
    [state, Date.now()],
  );
  if (rows.length === 0) return false;
  for (const plan of rows) Object.assign(plan, await step(tx, plan));
  await tx.query(
    `UPDATE plans SET state = next.state, message_id = next.message_id, due = next.due, act_at = next.act_at
     FROM json_populate_recordset(null::plans, $1) AS next WHERE plans.id = next.id AND plans.id = ANY($2)`,
    [JSON.stringify(rows), rows.map(({ id }) => id)],
  );
  return true;
}

/** A transaction that fails leaves its plans as they were, for the next round. */
async function keepAdvancing(state: Plan['state'], step: typeof schedule) {
  for (;;) {
    const found = await outbox.transaction((tx) => advance(tx, state, step)).catch(() => false);
    if (!found) await sleep(100);
  }
}

await Promise.all([keepAdvancing('new', schedule), keepAdvancing('to change', change)]);
