import * as crypto from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import * as common from '@nestjs/common';
import * as cls from 'nestjs-cls';
import * as pino from 'nestjs-pino';
import * as warren from 'nestjs-warren';
import { expect, it, onTestFinished } from 'vitest';
import { bootApp, observe, testConfig, unique } from '../../../support/index.js';
import { repositoryRoot } from '../../../support/processes.js';
import { Recipe, recipesOf } from './run-recipe.js';

const recipe = recipesOf('logging');

const PACKAGES = {
  'node:crypto': crypto,
  '@nestjs/common': common,
  'nestjs-cls': cls,
  'nestjs-pino': pino,
  'nestjs-warren': warren,
};

/** Serves the recipe's module with a controller that sends an order, and a handler that always fails. */
async function serve(page: Recipe, loggerOf: (app: common.INestApplication) => common.LoggerService, given) {
  @common.Controller()
  class Orders {
    constructor(@common.Inject(warren.RabbitClient) private readonly rabbit) {}

    @common.Post('orders')
    place(@common.Body() { id }: { id: string }) {
      return this.rabbit.send('orders', {}, { messageId: id });
    }

    @warren.Subscribe('orders')
    async handle(_: unknown, ctx: warren.RabbitContext) {
      await Promise.resolve();
      new common.Logger('Orders').log(`Handling "${ctx.messageId}"`);
      throw new Error('No database');
    }
  }
  const options = { file: await page.file(), config: testConfig({ queues: { orders: {} } }) };
  const code = page.text.replace("file: 'rabbit.yaml'", '...options').replace('pinoHttp: {', '$& stream,');
  const { provider } = new Recipe(code).load({
    require: (name: string) => PACKAGES[name],
    options,
    ...given,
  });
  const { app } = await bootApp({
    imports: [{ module: provider, controllers: [Orders] }],
    beforeInit: (app) => app.useLogger(loggerOf(app)),
  });
  onTestFinished(() => common.Logger.overrideLogger(false));
  await app.listen(0, '127.0.0.1');
  const url = `${await app.getUrl()}/orders`;
  return (id: string, headers = {}) =>
    fetch(url, { method: 'POST', headers, body: new URLSearchParams({ id }) });
}

/** Sorted, because a retry is logged when its copy is confirmed, which may be after the next attempt. */
const about = (lines: any[], id: string) =>
  lines.filter(({ msg }) => msg.includes(`"${id}"`)).sort((a, b) => a.msg.localeCompare(b.msg));

/** The lines about one message: the retry, two attempts and the parking. */
const linesFor = (id: string, fields: object) =>
  ['runs again', 'Handling', 'Handling', 'Parked'].map((text) => ({
    msg: expect.stringMatching(`${text}.*"${id}"`),
    ...fields,
  }));

recipe('nestjs-pino', "the handler's lines and the module's own have the request's id", async (page) => {
  const lines: any[] = [];
  const stream = { write: (line: string) => lines.push(JSON.parse(line)) };
  const order = await serve(page, (app) => app.get(pino.Logger), { stream });

  await Promise.all([order('a', { 'X-Request-Id': 'request-1' }), order('b')]);

  const generated = expect.stringMatching(/^[\da-f-]{36}$/);
  await expect.poll(() => about(lines, 'a')).toMatchObject(linesFor('a', { 'x-request-id': 'request-1' }));
  await expect.poll(() => about(lines, 'b')).toMatchObject(linesFor('b', { 'x-request-id': generated }));
});

recipe('nestjs-cls', "the handler and the module's own lines see the request's tenant", async (page) => {
  const lines: any[] = [];
  const loggerOf = (app: common.INestApplication) => {
    const write = (msg: string) => lines.push({ msg, tenant: app.get(cls.ClsService).get('tenant') });
    return { log: write, warn: write, error: write };
  };
  const order = await serve(page, loggerOf, { tenantOf: ({ headers }) => headers.authorization });

  await Promise.all([order('a', { authorization: 'acme' }), order('b', { authorization: 'globex' })]);

  await expect.poll(() => about(lines, 'a')).toEqual(linesFor('a', { tenant: 'acme' }));
  await expect.poll(() => about(lines, 'b')).toEqual(linesFor('b', { tenant: 'globex' }));
});

it("passes the tenant on as the first example of the manual's page on context says", async () => {
  const page = new Recipe(readFileSync(join(repositoryRoot, 'docs/context.md'), 'utf8'));
  const { service, printed } = await page.start();

  await service.place('acme', 'order-1');

  const invoice = await (await observe()).take(unique('invoices'));
  expect(invoice.properties.headers).toEqual({ 'x-tenant': 'acme' });
  expect(printed).toEqual(['Order of acme']);
});
