import { defineMessage } from 'nestjs-warren';
import { Outbox, OutboxModule } from 'nestjs-warren/outbox';
import {
  On,
  OnTimeout,
  RabbitSaga,
  type SagaContext,
  SagaModule,
  Sagas,
  StartedBy,
} from 'nestjs-warren/sagas';
import { expect, it } from 'vitest';
import { z } from 'zod';
import { workspace } from '../../../support/cli-workspace.js';
import { testConfig, testPrefix } from '../../../support/index.js';
import type { usePostgres } from '../../../support/postgres.js';
import { callConsole, SHOP, startConsole } from '../console-app.js';
import { markup } from './failures.js';
import { checkLooks, confirm, follow, openPage, press, row, shows, textOf } from './page.js';
import { startUi } from './serving.js';

const Placed = defineMessage<{ id: string }>({ exchange: 'shop', routingKey: 'hold.placed' });
const Paid = defineMessage<{ id: string }>({ exchange: 'shop', routingKey: 'hold.paid' });
const State = z.object({ card: z.string(), note: z.string() });
type Hold = SagaContext<z.infer<typeof State>>;

@RabbitSaga('hold', { state: State })
class HoldSaga {
  @StartedBy(Placed, ({ id }) => id)
  placed({ id }: { id: string }, saga: Hold) {
    saga.state = { card: 'secret', note: markup('state') };
    if (id !== 'forgotten') saga.setTimeout('unpaid', '15m');
  }

  @On(Paid, ({ id }) => id)
  paid(_: { id: string }, saga: Hold) {
    saga.end('paid');
  }

  @OnTimeout('unpaid')
  unpaid(saga: Hold) {
    saga.end('released');
  }
}

export function databaseTests(postgres: ReturnType<typeof usePostgres>) {
  const outboxModule = () =>
    OutboxModule.forRoot({ pool: postgres.openPool(), schema: testPrefix(), pollInterval: 100 });
  const redact = (payload: any) => ({ ...payload, ...(payload.card && { card: '****' }) });

  it('lists waiting and recurring messages, and cancels, moves and sends them', async () => {
    const schedules = {
      report: {
        cron: '0 6 1 7 *',
        timeZone: 'Europe/Berlin',
        exchange: 'shop',
        routingKey: 'order.report.due',
        payload: {},
      },
    };
    const { url, app, handled } = await startConsole({
      config: { ...SHOP, schedules },
      imports: [outboxModule()],
      console: { redact },
    });
    const outbox = app.get(Outbox);
    for (const scheduleId of ['remind:1', 'remind:2', markup('id')])
      await outbox.transaction((tx) =>
        outbox.send(tx, 'orders', { total: 1, card: 'secret', scheduleId }, { scheduleId, delay: '2h' }),
      );
    const page = await openPage(url);
    await shows(page, 'Outbox 0');
    await textOf(page.getByRole('navigation')).toBe('Overview Failures Topology Schedules');
    await follow(page, 'Schedules');
    await textOf(row(page, 'remind:1')).toMatch(/"card":"\*{4}".* in 2 hours/);
    await textOf(row(page, 'report')).toContain('0 6 1 7 * Europe/Berlin in');
    await checkLooks(page, 'schedules');

    await press(row(page, '<img'), 'Cancel');
    expect(await page.locator('img').count()).toBe(0);
    await confirm(page, 'Cancel the message', 'Cancelled');
    await press(row(page, 'remind:1'), 'Move');
    const year = new Date().getFullYear() + 2;
    await page.getByLabel('New time, in Europe/Berlin').fill(`${year}-01-15T09:30`);
    await confirm(page, 'Move', 'Moved to');
    await press(row(page, 'remind:2'), 'Send now');
    await confirm(page, 'Send now', 'being sent');
    await expect.poll(() => handled.map(({ payload }) => payload.scheduleId)).toEqual(['remind:2']);
    expect(await outbox.scheduled()).toMatchObject([
      { scheduleId: 'remind:1', deliverAt: new Date(`${year}-01-15T08:30Z`) },
    ]);
    await page.getByRole('searchbox').fill('other');
    await press(page, 'Search');
    await shows(page, 'No waiting message matches');
  });

  it('lists open, idle and ended sagas with their timelines, in the app and in warren ui', async () => {
    const config = {
      exchanges: SHOP.exchanges,
      queues: { hold: { bindings: [{ exchange: 'shop', routingKey: 'hold.*' }] } },
    };
    const { url, app, rabbit } = await startConsole({
      config,
      imports: [outboxModule(), SagaModule.forRoot()],
      providers: [HoldSaga],
      console: { redact },
    });
    const sagas = app.get(Sagas);
    for (const id of ['order-1', 'order-2', 'forgotten', markup('key')]) await rabbit.publish(Placed, { id });
    await expect.poll(() => sagas.list()).toHaveLength(4);
    await rabbit.publish(Paid, { id: 'order-2' });
    await expect.poll(() => sagas.list({ status: 'ended' })).toHaveLength(1);

    const page = await openPage(`${url}#/sagas`);
    await shows(page, 'Open 3 Idle 0 Ended 1');
    await shows(page, markup('key'));
    await checkLooks(page, 'sagas');
    await follow(page, 'order-1');
    await textOf(page.locator('.timeline')).toMatch(
      /Started by hold.placed .*Set the timeout unpaid .*Timeout unpaid in 15 minutes/,
    );
    await textOf(page.getByLabel('State')).toMatch(/"card": "\*{4}"/);
    expect(await page.locator('img').count()).toBe(0);
    await checkLooks(page, 'saga');
    await page.goto(`${url}#/sagas?status=idle&idleFor=1`);
    await textOf(page.locator('.row-title')).toBe('forgotten');
    await follow(page, 'Ended');
    await follow(page, 'order-2');
    await shows(page, 'Ended as paid');
    await page.goBack();
    await page.getByRole('searchbox').fill('unknown');
    await press(page, 'Look up');
    await shows(page, 'There is no saga with this key');

    await follow(page, 'Schedules');
    await textOf(row(page, 'order-1')).toContain('saga timeout');
    const [{ scheduleId: id }] = await app.get(Outbox).scheduled();
    expect((await callConsole(url, 'moveSchedule', { id })).error).toContain("saga's timeout");

    const ui = await startUi(
      await workspace(testConfig(config)),
      '--database-url',
      postgres.server().url,
      '--schema',
      testPrefix(),
    );
    const fromFile = await openPage(`${ui.url}#/sagas`);
    await shows(fromFile, 'Open 3 Idle 0 Ended 1');
    await follow(fromFile, 'Schedules');
    await shows(fromFile, 'order-1');
  });
}
