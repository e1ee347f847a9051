import * as common from '@nestjs/common';
import * as terminus from '@nestjs/terminus';
import * as warren from 'nestjs-warren';
import { expect, it } from 'vitest';
import { startApp, startProxy, unique } from '../../support/index.js';
import { manualSection } from '../../support/manual.js';
import { usePostgres } from '../../support/postgres.js';
import { Recipe } from '../docs/recipes/run-recipe.js';

const { startOutbox, server } = usePostgres();

const PACKAGES: Record<string, unknown> = {
  '@nestjs/common': common,
  '@nestjs/terminus': terminus,
  'nestjs-warren': warren,
};

/** The health controller from the manual. */
function healthRoute() {
  const example = new Recipe(manualSection('production.md', 'Readiness with an outbox'));
  const { provider } = example.load({ require: (name) => PACKAGES[name] });
  return { imports: [terminus.TerminusModule.forRoot({ logger: false })], controllers: [provider] };
}

async function probeOf(app: common.INestApplication) {
  await app.listen(0, '127.0.0.1');
  const url = `${await app.getUrl()}/health/ready`;
  return async () => {
    const response = await fetch(url);
    return { code: response.status, ...((await response.json()) as any).details.outbox };
  };
}

it('starts and stays ready while the broker is down, and is not ready while the database is', async () => {
  const proxy = await startProxy();
  proxy.refuse();
  const config = { connection: { url: proxy.url, waitForBroker: false }, queues: { orders: {} } };
  const { app, commit, broker } = await startOutbox({ config, ...healthRoute() });
  const probe = await probeOf(app);
  const brokerDown = { status: 'down', message: expect.stringContaining('publisher connection') };

  for (const outage of ['at start-up', 'later']) {
    await expect.poll(probe).toMatchObject({ code: 200, broker: brokerDown });
    await commit('orders', outage);
    await expect.poll(probe).toMatchObject({ code: 200, status: 'up', backlog: 1, broker: brokerDown });

    proxy.heal();
    await expect.poll(probe).toMatchObject({ code: 200, backlog: 0, broker: { status: 'up' } });
    expect((await broker.take(unique('orders'))).json).toBe(outage);
    proxy.refuse();
    proxy.cut();
  }

  await server().kill();
  const message = expect.stringContaining('The outbox cannot use its database');
  await expect.poll(probe).toMatchObject({ code: 503, status: 'down', message });
  await server().restart();
  await expect.poll(probe).toMatchObject({ code: 200, status: 'up' });
});

it('is not ready in an app without an outbox, and names the fix', async () => {
  const { app } = await startApp(healthRoute());
  const probe = await probeOf(app);

  expect(await probe()).toMatchObject({ code: 503, message: expect.stringContaining('Import OutboxModule') });
});
