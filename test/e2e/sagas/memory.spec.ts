import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { UseGuards } from '@nestjs/common';
import { defineMessage, RabbitAdmin, RabbitClient, RabbitModule } from 'nestjs-warren';
import { OutboxModule } from 'nestjs-warren/outbox';
import {
  On,
  OnTimeout,
  RabbitSaga,
  type SagaContext,
  SagaModule,
  Sagas,
  StartedBy,
} from 'nestjs-warren/sagas';
import { MemoryBroker } from 'nestjs-warren/testing';
import { describe, expect, it, onTestFinished } from 'vitest';
import { boot, payloads } from '../../support/memory-app.js';
import { range } from '../../support/postgres.js';
import { scratchFolder } from '../../support/processes.js';
import { blocksOf, run } from '../docs/run-example.js';
import { useEmbeddedDatabase } from '../sample-app/embedded-database.js';
import { Added, byId, Done, Paid, Placed, sagaConfig, scriptedSaga, State } from './scripted-saga.js';

const openPool = useEmbeddedDatabase();

async function start(providers: any[], queue: object = {}, without?: 'outbox' | 'sagas') {
  const [broker, pool] = [new MemoryBroker({ patience: '30s' }), await openPool()];
  onTestFinished(() => pool.end());
  const imports = [
    RabbitModule.forRoot({ transport: broker, config: sagaConfig(queue) }),
    ...(without === 'sagas' ? [] : [SagaModule.forRoot()]),
    ...(without === 'outbox' ? [] : [OutboxModule.forRoot({ pool, pollInterval: '1h' })]),
  ];
  const { app } = await boot({ imports, providers });
  return {
    app,
    broker,
    pool,
    get: () => app.get(Sagas).get('orders', '1'),
    send: (contract: typeof Placed) => app.get(RabbitClient).publish(contract, { id: '1' }),
    errors: () => broker.messages('orders.dlq').map(({ headers }) => headers['x-exception-message']),
  };
}

describe('on MemoryBroker and PGlite', () => {
  it("runs a saga's week, and forgets the saga 30 days after its end", async () => {
    const { broker, send, get } = await start([
      scriptedSaga({
        placed(saga) {
          saga.setTimeout('remind', '2d');
          saga.setTimeout('unpaid', '7d');
        },
        remind(saga) {
          saga.publish(Done, { n: ++saga.state.n });
          saga.setTimeout('remind', '2d');
        },
      }),
    ]);
    const startedAt = broker.now();
    await send(Placed);
    await broker.advance(7 * 86_400_000 - 1);
    expect(await get()).toMatchObject({ status: 'open', timeouts: [{ name: 'unpaid' }, { name: 'remind' }] });
    await broker.advance(1);
    const { outcome, history } = (await get())!;
    expect(outcome).toBe('expired');
    expect(history.map(({ at }) => (+at - startedAt) / 86_400_000)).toEqual([0, 2, 4, 6, 7]);

    await broker.advance('29d');
    expect(await get()).toBeDefined();
    await broker.advance('1d');
    expect(await get()).toBeUndefined();
    expect(payloads(broker.messages('done'))).toEqual([{ n: 1 }, { n: 2 }, { n: 3 }]);
  });

  it("passes the manual's test of the manual's saga", async () => {
    const blocks = blocksOf('docs/sagas.md');
    const file = join(await scratchFolder(), 'rabbit.yaml');
    await writeFile(file, blocks('yaml')[0]);
    const [saga] = blocks('ts')[0].split('const pool =');
    const test = blocks('ts').find((code) => code.startsWith('it('))!;
    const imports = `
      import { Test } from '@nestjs/testing';
      import { RabbitClient } from 'nestjs-warren';
      import { Sagas } from 'nestjs-warren/sagas';
      import { MemoryBroker } from 'nestjs-warren/testing';
      import { createPgConfig, expect, it } from 'test';`;
    const tests: (() => Promise<void>)[] = [];
    const { options } = await openPool();
    run(imports + saga + test.replace("'rabbit.yaml'", JSON.stringify(file)), {
      // The example gets this file's PGlite, because starting another takes seconds.
      test: { expect, it: (_: string, body: any) => tests.push(body), createPgConfig: () => options },
    });
    expect(tests).toHaveLength(1);
    await tests[0]();
  });

  it('keeps the latest 100 steps', async () => {
    const { broker, send, get, pool } = await start([scriptedSaga()]);
    for (const contract of [Placed, ...range(104).map(() => Added)]) await send(contract);
    await broker.idle();
    expect((await get())!.history.map(({ step }) => step)).toEqual(range(100).map((index) => index + 6));
    expect((await pool.query('SELECT FROM warren_outbox_saga_history')).rows).toHaveLength(100);
  });

  it("gives each step the queue's whole timeout after its wait for the lock", async () => {
    const saga = scriptedSaga({ added: (saga) => broker.sleep('7s').then(() => saga.state.n++) });
    const { broker, send, get, errors } = await start([saga], { timeout: '10s' });
    for (const contract of [Placed, Added, Added, Added, Added]) await send(contract);
    await broker.advance('2m');
    expect([(await get())!.state, errors()]).toEqual([{ n: 4 }, []]);
  });

  it('refuses a timeout or a second end after the end, and a context that outlives its step', async () => {
    let kept!: SagaContext;
    const mistakes = [() => kept.setTimeout('unpaid', 1), () => kept.end('again')];
    const saga = scriptedSaga({
      placed(saga) {
        saga.state = undefined;
        (kept = saga).end('refused');
      },
      paidLate: (saga) => ((kept = saga), mistakes.shift()!()),
    });
    const { broker, send, get, errors } = await start([saga]);
    await send(Placed);
    await broker.idle();
    expect(() => kept.publish(Done, { n: 1 })).toThrow('was used after its step had returned');
    for (const contract of [Paid, Paid]) await send(contract);
    await broker.idle();
    expect(errors()).toEqual([
      'Orders "1" has ended, so it cannot set a timeout.',
      'Orders "1" has already ended as "refused".',
    ]);
    expect(await get()).toMatchObject({ state: undefined, outcome: 'refused', steps: 1 });
  });

  it("lists a saga's contracts in the AsyncAPI document", async () => {
    const { app } = await start([scriptedSaga()]);
    expect(JSON.stringify(app.get(RabbitAdmin).asyncApi())).toContain('Orders.placed');
  });
});

describe('start-up fails, naming the class and the fix,', () => {
  /** A class with one method for each list of decorators. */
  function broken(...methods: any[][]) {
    class Broken {}
    for (const [index, decorators] of methods.entries()) {
      const descriptor = { value() {} };
      Object.defineProperty(Broken.prototype, `step${index}`, descriptor);
      for (const decorate of decorators) decorate(Broken.prototype, `step${index}`, descriptor);
    }
    return Broken;
  }
  const saga = (type: any, queue = 'orders') => (RabbitSaga(queue, { state: State })(type), type);
  const starts = [StartedBy(Placed, byId)];
  const Unbound = defineMessage({ exchange: 'shop', routingKey: 'unbound' });
  const guard = UseGuards({ canActivate: () => false });

  it.each<[string, Parameters<typeof start>, RegExp]>([
    ['without @StartedBy', [[saga(broken([On(Paid, byId)]))]], /Broken: nothing starts .* Add @StartedBy/],
    ['without @RabbitSaga', [[broken(starts)]], /Broken: .* Add @RabbitSaga/],
    ['without OutboxModule', [[scriptedSaga()], {}, 'outbox'], /Orders: .* Import OutboxModule.forRoot/],
    ['without SagaModule', [[scriptedSaga()], {}, 'sagas'], /Orders: .* Import SagaModule.forRoot/],
    [
      'for a contract with no route',
      [[saga(broken(starts, [On(Unbound, byId)]))]],
      /Broken.step1 on queue "orders": no binding .* Add that binding/,
    ],
    [
      'for two steps of one contract',
      [[saga(broken(starts, [On(Paid, byId)], [On(Paid, byId)]))]],
      /Broken: step1 and step2 are both @On .*"order.paid". Merge them/,
    ],
    [
      'for two steps of one timeout',
      [[saga(broken(starts, [OnTimeout('t')], [OnTimeout('t')]))]],
      /Broken: step1 and step2 are both @OnTimeout for "t"/,
    ],
    [
      'for a missing key function',
      [[saga(broken([(StartedBy as any)(Placed)]))]],
      /Broken: .* returns the key/,
    ],
    ['for a guard on a step', [[saga(broken([...starts, guard]))]], /Broken.step0 .* Put them on the class/],
    ['for an unknown queue', [[saga(broken(starts), 'order')]], /Broken: its queue "order" .* Add it/],
    ['for two sagas on a queue', [[scriptedSaga(), saga(broken(starts))]], /Broken: .* also that of Orders/],
    ['for a stream', [[scriptedSaga()], { type: 'stream' }], /Orders: .* is a stream/],
    ['for ack: none', [[scriptedSaga()], { ack: 'none' }], /Orders: .* Remove ack: none/],
    ['for a version without migrate', [[scriptedSaga({}, { version: 2 })]], /Orders: migrate: is missing/],
    ['for a misspelt option', [[scriptedSaga({}, { keepended: 1 })]], /Orders: .* did you mean "keepEnded"/],
  ])('%s', async (_, args, message) => {
    await expect(start(...args)).rejects.toMatchObject({
      code: 'INVALID_CONFIG',
      message: expect.stringMatching(message),
    });
  });
});
