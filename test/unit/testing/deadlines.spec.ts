import type { StandardSchemaV1 } from '@standard-schema/spec';
import { Injectable } from '@nestjs/common';
import {
  defineMessage,
  defineRpc,
  type PublishMiddleware,
  RabbitModule,
  type RabbitModuleOptions,
  RpcHandler,
} from 'nestjs-warren';
import { MemoryBroker } from 'nestjs-warren/testing';
import { lastValueFrom, toArray } from 'rxjs';
import { describe, expect, it } from 'vitest';
import { deferred } from '../../../src/util/async.js';
import { appOn, boot, codeOf, payloads } from '../../support/memory-app.js';

const address = { exchange: '', routingKey: 'jobs' };

/** A schema that accepts everything, once `finish` is called. */
function slowSchema() {
  const { promise, resolve: finish } = deferred();
  const schema: StandardSchemaV1 = {
    '~standard': { version: 1, vendor: 'test', validate: (value) => promise.then(() => ({ value })) },
  };
  return { schema, finish };
}

async function start(options?: RabbitModuleOptions) {
  const broker = new MemoryBroker();
  const app = await appOn(broker, { queues: { jobs: {} } }, options);
  /** What has become of the call so far. */
  const watch = (call: Promise<unknown>) => {
    const outcome = { code: 'pending' };
    void codeOf(call).then((code) => (outcome.code = code));
    return outcome;
  };
  return { broker, watch, ...app };
}

type Started = Awaited<ReturnType<typeof start>>;
type Limits = { timeout?: number; signal?: AbortSignal };
type Way = (app: Started, schema: StandardSchemaV1, limits: Limits) => Promise<unknown>;

const ways: Record<string, Way> = {
  publish: ({ rabbit }, schema, limits) => rabbit.publish(defineMessage({ ...address, schema }), 1, limits),
  transaction: ({ rabbit }, schema, limits) =>
    rabbit.transaction((tx) => tx.publish(defineMessage({ ...address, schema }), 1, limits)),
  'a transaction whose other message has the schema': ({ rabbit }, schema, limits) =>
    rabbit.transaction((tx) => {
      void tx.send('jobs', 1, limits);
      void tx.publish(defineMessage({ ...address, schema }), 2);
    }),
  request: ({ rabbit }, request, limits) => rabbit.request(defineRpc({ ...address, request }), 1, limits),
  stream: ({ rabbit }, request, limits) =>
    lastValueFrom(rabbit.stream(defineRpc({ ...address, request }), 1, limits)),
};

describe.each(Object.entries(ways))('the asynchronous schema of %s', (_, call) => {
  it('ends at the deadline or the signal, and nothing is sent afterwards', async () => {
    const app = await start();
    const { schema, finish } = slowSchema();
    const controller = new AbortController();
    const late = app.watch(call(app, schema, { timeout: 100 }));
    const aborted = app.watch(call(app, schema, { signal: controller.signal }));

    await app.broker.advance(99);
    expect([late.code, aborted.code]).toEqual(['pending', 'pending']);
    controller.abort();
    await app.broker.advance(1);
    expect([late.code, aborted.code]).toEqual(['NOT_SENT', 'ABORTED']);

    finish();
    await app.broker.advance('1m');
    expect(app.broker.published()).toEqual([]);
  });

  it('leaves the broker only the rest of the time', async () => {
    const app = await start();
    const { schema, finish } = slowSchema();
    app.broker.dropConnections('1m');
    const outcome = app.watch(call(app, schema, { timeout: 100 }));

    await app.broker.advance(60);
    finish();
    await app.broker.advance(39);
    expect(outcome.code).toBe('pending');
    await app.broker.advance(1);
    expect(outcome.code).toBe('NOT_SENT');
  });
});

it('gives middleware only the time that the schema has left', async () => {
  const stuck: PublishMiddleware = () => new Promise(() => {});
  const app = await start({ middleware: { publish: [stuck] } });
  const { schema, finish } = slowSchema();
  const outcome = app.watch(ways.publish!(app, schema, { timeout: 100 }));

  await app.broker.advance(60);
  finish();
  await app.broker.advance(40);

  expect(outcome.code).toBe('NOT_SENT');
});

it('does not count the work of a transaction toward its deadline', async () => {
  const { rabbit, broker } = await start();

  await rabbit.transaction(async (tx) => {
    await tx.send('jobs', 1, { timeout: 100 });
    await broker.advance('1m');
  });

  expect(payloads(broker.published())).toEqual([1]);
});

function serve(transport: MemoryBroker) {
  @Injectable()
  class Server {
    @RpcHandler('jobs')
    answer() {
      return 'answer';
    }
  }
  const config = { queues: { jobs: {} } };
  return boot({ imports: [RabbitModule.forRoot({ transport, config })], providers: [Server] });
}

describe.each(['request', 'stream'] as const)('the asynchronous reply schema of a %s', (way) => {
  const ask = ({ rabbit }: Started, reply: StandardSchemaV1, limits: Limits) => {
    const contract = defineRpc({ ...address, reply });
    return way === 'request'
      ? rabbit.request(contract, 1, limits)
      : lastValueFrom(rabbit.stream(contract, 1, limits).pipe(toArray()));
  };

  it('has what is left of the deadline, and ends at the signal', async () => {
    const app = await start();
    const { schema } = slowSchema();
    const controller = new AbortController();
    const late = app.watch(ask(app, schema, { timeout: 100 }));
    const aborted = ask(app, schema, { signal: controller.signal }).catch((error: unknown) => error);
    await app.broker.advance(60);
    await serve(app.broker);

    await app.broker.advance(39);
    expect(late.code).toBe('pending');
    await app.broker.advance(1);
    expect(late.code).toBe('RPC_TIMEOUT');
    controller.abort();
    expect(await aborted).toMatchObject({ code: 'ABORTED', written: true });
  });
});
