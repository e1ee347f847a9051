import {
  BadRequestException,
  createParamDecorator,
  type ExecutionContext,
  Injectable,
  ParseIntPipe,
  ServiceUnavailableException,
  ValidationPipe,
} from '@nestjs/common';
import { APP_PIPE } from '@nestjs/core';
import { Ctx, Payload } from '@nestjs/microservices';
import { IsEmail } from 'class-validator';
import { RabbitContext, RpcHandler, Subscribe } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { z } from 'zod';
import { observe, startApp, unique } from '../../support/index.js';

const queues = (...keys: string[]) => ({
  queues: Object.fromEntries(keys.map((key) => [key, { retry: { delays: [0] } }])),
});

class SignUp {
  @IsEmail()
  email!: string;
}

it('fills @Payload, @Ctx, custom and undecorated parameters', async () => {
  const Header = createParamDecorator(
    (name: string, context: ExecutionContext) =>
      context.switchToRpc().getContext<RabbitContext>().headers[name],
  );
  @Injectable()
  class Handlers {
    @RpcHandler('swapped')
    swapped(@Ctx() ctx: RabbitContext, @Payload() payload: unknown) {
      return [ctx.attempt, payload];
    }
    @RpcHandler('parts')
    parts(@Payload('id', ParseIntPipe) id: number, @Payload('toString') absent: unknown) {
      return [id, typeof absent];
    }
    @RpcHandler('custom')
    custom(payload: unknown, @Header('count', ParseIntPipe) count: number, ctx: RabbitContext) {
      return [payload, count, ctx.attempt];
    }
    @RpcHandler('half')
    half(@Ctx() ctx: RabbitContext, payload: unknown) {
      return [ctx.attempt, payload];
    }
  }
  const keys = ['swapped', 'parts', 'custom', 'half'];
  const { rabbit } = await startApp({ config: queues(...keys), providers: [Handlers] });
  const payload = { id: '7' };

  const replies = keys.map((key) => rabbit.request('', key, payload, { headers: { count: '3' } }));

  expect(await Promise.all(replies)).toEqual([
    [1, payload],
    [7, 'undefined'],
    [payload, 3, 1],
    [1, payload],
  ]);
});

const strict = () => new ValidationPipe({ transform: true, whitelist: true, forbidUnknownValues: true });

it.each([
  ['useGlobalPipes', { beforeInit: (app: any) => app.useGlobalPipes(strict()), providers: [] }],
  ['APP_PIPE', { providers: [{ provide: APP_PIPE, useFactory: strict }] }],
])('applies a ValidationPipe from %s to the payload, and never to the context', async (_, setUp) => {
  const seen: unknown[][] = [];
  @Injectable()
  class Handlers {
    @Subscribe('events')
    undecorated(signUp: SignUp, ctx: RabbitContext) {
      seen.push([signUp, ctx]);
    }
    @RpcHandler('calls')
    decorated(@Payload() signUp: SignUp, @Ctx() ctx: RabbitContext) {
      return [signUp instanceof SignUp, ctx.queue];
    }
  }
  const { rabbit, logs } = await startApp({
    ...setUp,
    config: queues('events', 'calls'),
    providers: [Handlers, ...setUp.providers],
  });

  await rabbit.send('events', { email: 'ada@example.com', extra: 1 });
  await rabbit.send('events', { email: 'private text' });

  expect((await (await observe()).take(unique('events.dlq'))).headers).toMatchObject({
    'x-warren-reason': 'invalid',
    'x-warren-attempts': 1,
    'x-exception-message': expect.stringContaining('email must be an email'),
  });
  expect(seen).toStrictEqual([
    [Object.assign(new SignUp(), { email: 'ada@example.com' }), expect.any(RabbitContext)],
  ]);
  expect(await rabbit.request('', 'calls', { email: 'ada@example.com' })).toEqual([true, unique('calls')]);
  await expect(rabbit.request('', 'calls', { email: 'private text' })).rejects.toMatchObject({
    code: 'BAD_REQUEST',
    details: { message: ['email must be an email'] },
  });
  expect(logs.join('\n')).not.toContain('private text');
});

it('parks when a pipe rejects, retries its 5xx, and hides its internal errors from a caller', async () => {
  const errors: Record<string, Error> = {
    refused: new BadRequestException('Not so'),
    down: new ServiceUnavailableException(),
    plain: new Error('secret'),
  };
  const failing = { transform: (kind: string) => Promise.reject(errors[kind]) };
  @Injectable()
  class Handlers {
    @Subscribe('events')
    @RpcHandler('calls')
    handle(@Payload(failing) _kind: string) {}
  }
  const { rabbit } = await startApp({ config: queues('events', 'calls'), providers: [Handlers] });
  const broker = await observe();
  const outcomes = [];

  for (const kind of Object.keys(errors)) {
    await rabbit.send('events', kind);
    const { headers } = await broker.take(unique('events.dlq'));
    const { code, message } = await rabbit.request<never>('', 'calls', kind).catch((error) => error);
    expect(message).not.toContain('secret');
    outcomes.push([headers['x-warren-reason'], headers['x-warren-attempts'], code]);
  }

  expect(outcomes).toEqual([
    ['invalid', 1, 'BAD_REQUEST'],
    ['exhausted', 2, 'SERVICE_UNAVAILABLE'],
    ['invalid', 1, 'INTERNAL'],
  ]);
});

it("gives pipes the schema's output, and a batch as arrays", async () => {
  const seen: unknown[] = [];
  @Injectable()
  class Handlers {
    @Subscribe('events', { schema: z.coerce.number(), batch: { size: 2, wait: '1m' } })
    handle(
      @Payload({ transform: (all: number[]) => all[0]! + all[1]! }) sum: number,
      contexts: RabbitContext[],
    ) {
      seen.push([sum, contexts.map(({ messageId }) => messageId)]);
    }
  }
  const { rabbit } = await startApp({
    config: queues('events'),
    providers: [Handlers],
    beforeInit: (app) => app.useGlobalPipes(strict()),
  });

  await rabbit.send('events', '1', { messageId: 'a' });
  await rabbit.send('events', '2', { messageId: 'b' });

  await expect.poll(() => seen).toEqual([[3, ['a', 'b']]]);
});
