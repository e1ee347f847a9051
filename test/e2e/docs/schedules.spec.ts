import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { compileFunction } from 'node:vm';
import * as common from '@nestjs/common';
import * as nestTesting from '@nestjs/testing';
import * as warren from 'nestjs-warren';
import * as outbox from 'nestjs-warren/outbox';
import * as testing from 'nestjs-warren/testing';
import * as pg from 'pg';
import ts from 'typescript';
import { expect, it, onTestFinished } from 'vitest';
import { parse } from 'yaml';
import { boot, payloads } from '../../support/memory-app.js';
import { repositoryRoot } from '../../support/processes.js';
import { useEmbeddedDatabase } from '../sample-app/embedded-database.js';

const openPool = useEmbeddedDatabase();

const page = readFileSync(join(repositoryRoot, 'docs/schedules.md'), 'utf8');
const blocks = (language: string) =>
  [...page.matchAll(new RegExp(`^\`\`\`${language}\n(.*?)^\`\`\`$`, 'gms'))].map(([, code]) => code);

function run(code: string, more: object = {}) {
  const packages: Record<string, unknown> = {
    '@nestjs/common': common,
    '@nestjs/testing': nestTesting,
    'nestjs-warren': warren,
    'nestjs-warren/outbox': outbox,
    'nestjs-warren/testing': testing,
    pg,
    ...more,
  };
  const compilerOptions = {
    module: ts.ModuleKind.CommonJS,
    experimentalDecorators: true,
    emitDecoratorMetadata: true,
  };
  const exports: any = {};
  const { outputText } = ts.transpileModule(code, { compilerOptions });
  compileFunction(outputText, ['exports', 'require'])(exports, (name: string) => packages[name]);
  return exports;
}

it("the schedules page's service releases only unpaid coupons, and its report is sent each night", async () => {
  const { Orders } = run(blocks('ts')[0]);
  const config = parse(blocks('yaml')[0]);
  config.queues['coupon.release'] = {};
  const [broker, pool] = [new testing.MemoryBroker({ patience: '30s' }), await openPool()];
  onTestFinished(() => pool.end());
  await pool.query('CREATE TABLE orders (id text, paid boolean)');
  const { app } = await boot({
    imports: [
      warren.RabbitModule.forRoot({ transport: broker, config }),
      outbox.OutboxModule.forRoot({ pool }),
    ],
    providers: [Orders],
  });
  const orders = app.get(Orders);
  await orders.place('1', 'SAVE10');
  await orders.place('2', 'SAVE20');
  expect(await orders.pay('1')).toBe('paid');
  await broker.advance('25h');
  expect(await orders.pay('2')).toBe('too late');
  expect(payloads(broker.messages('coupon.release'))).toEqual([{ couponId: 'SAVE20' }]);
  expect(payloads(broker.messages('reports'))[0]).toEqual({ kind: 'daily' });
});

it("the schedules page's test passes", async () => {
  const tests: (() => Promise<void>)[] = [];
  const { options } = await openPool();
  run(blocks('ts')[1], {
    vitest: { expect, it: (_: string, test: () => Promise<void>) => tests.push(test) },
    // The example gets this file's PGlite, because starting another takes seconds.
    '@electric-sql/pglite/node-postgres': { createPgConfig: () => options },
  });
  expect(tests).toHaveLength(1);
  await tests[0]();
});
