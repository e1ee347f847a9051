import type { StandardSchemaV1 } from '@standard-schema/spec';
import { defineMessage, defineRpc } from 'nestjs-warren';
import { lastValueFrom } from 'rxjs';
import { expect, it } from 'vitest';
import { proxyTo } from '../../support/microservices.js';
import { serve } from '../rpc/rpc-app.js';
import { startProxy } from '../../support/index.js';
import { failureOf } from '../../support/failure.js';
import { startShop } from './orders-app.js';

function schemaOf(validate: StandardSchemaV1['~standard']['validate']): StandardSchemaV1 {
  return { '~standard': { version: 1, vendor: 'test', validate } };
}

it('sends nothing after a schema has blocked the event loop past the deadline', async () => {
  const { rabbit, received } = await startShop();
  await rabbit.send('orders', 'opens the channel');
  const schema = schemaOf((value) => {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 30);
    return { value };
  });

  const call = rabbit.publish(defineMessage({ exchange: '', routingKey: 'orders', schema }), 1, {
    timeout: 20,
  });

  expect(await failureOf(call)).toMatchObject({ code: 'NOT_SENT' });
  expect(await received()).toEqual(['opens the channel']);
});

it("answers with an error when the schema of a handler's reply never finishes", async () => {
  const reply = schemaOf(() => new Promise(() => {}));
  const { rabbit } = await serve(() => 1, {
    config: { publish: { timeout: '1s' }, shutdown: { timeout: '1s' } },
    handler: { message: defineRpc({ exchange: '', routingKey: 'calls', reply }) } as object,
  });

  await expect(rabbit.request('', 'calls', 1)).rejects.toMatchObject({ code: 'INTERNAL' });
});

it.each(['emit', 'send'] as const)(
  "counts a microservice client's first connect toward %s()",
  async (way) => {
    const proxy = await startProxy();
    proxy.refuse();
    const client = proxyTo({
      queue: 'cats',
      config: {
        connection: { url: proxy.url, connectTimeout: '5s' },
        publish: { timeout: 50 },
        rpc: { timeout: 50 },
      },
    });

    expect(await failureOf(lastValueFrom(client[way]('born', 'Tom')))).toMatchObject({
      code: 'NOT_SENT',
      message: expect.stringContaining('no connection to the broker within 50 ms'),
    });
  },
);
