// Compiled by types.spec.ts, and never run. A line under `@ts-expect-error` must fail to compile.
import { Ctx, Payload } from '@nestjs/microservices';
import {
  defineMessage,
  defineRpc,
  RabbitClient,
  RabbitConsumers,
  RabbitContext,
  RpcHandler,
  Subscribe,
} from 'nestjs-warren';
import { classValidator } from 'nestjs-warren/class-validator';
import { type Observable, of } from 'rxjs';
import * as v from 'valibot';
import { expectTypeOf } from 'vitest';
import { z } from 'zod';

const to = { exchange: 'events', routingKey: 'key' };
const ByZod = defineMessage({
  ...to,
  schema: z.object({ id: z.string(), at: z.string().transform(Number) }),
});
const ByValibot = defineMessage({ ...to, schema: v.object({ id: v.string() }) });
const ByType = defineMessage<{ id: string }>(to);
const Check = defineRpc({
  ...to,
  request: z.object({ id: z.string() }),
  reply: z.string().transform(Number),
});
const CheckByType = defineRpc<{ id: string }, boolean>(to);

export async function calls(rabbit: RabbitClient, consumers: RabbitConsumers) {
  await rabbit.publish(ByZod, { id: 'a', at: '1' }, { delay: '15m' });
  await rabbit.publish(ByValibot, { id: 'a' });
  await rabbit.publish(ByType, { id: 'a' });
  await rabbit.publish('any', 'key', { id: 5 });
  await rabbit.transaction((tx) => tx.publish(ByType, { id: 'a' }));
  expectTypeOf(await rabbit.request(Check, { id: 'a' })).toEqualTypeOf<number>();
  expectTypeOf(await rabbit.request(CheckByType, { id: 'a' })).toEqualTypeOf<boolean>();
  expectTypeOf(await rabbit.request<string>('any', 'key', 1)).toEqualTypeOf<string>();
  expectTypeOf(rabbit.stream(Check, { id: 'a' })).toEqualTypeOf<Observable<number>>();
  await consumers.subscribe('q', (lock) => expectTypeOf(lock.at).toEqualTypeOf<number>(), { message: ByZod });

  // @ts-expect-error a publisher gives the schema's input, not its output
  await rabbit.publish(ByZod, { id: 'a', at: 1 });
  // @ts-expect-error a wrong type
  await rabbit.publish(ByValibot, { id: 5 });
  // @ts-expect-error a missing field
  await rabbit.publish(ByType, {});
  // @ts-expect-error a misspelt field
  await rabbit.publish(ByType, { id: 'a', idd: 'b' });
  // @ts-expect-error the same in a transaction
  await rabbit.transaction((tx) => tx.publish(ByType, { id: 5 }));
  // @ts-expect-error a request is not published
  await rabbit.publish(Check, { id: 'a' });
  // @ts-expect-error a message has no reply
  await rabbit.request(ByType, { id: 'a' });
  // @ts-expect-error a wrong request
  await rabbit.request(CheckByType, { id: 5 });
  // @ts-expect-error a listener of another payload
  await consumers.subscribe('q', (lock: { id: number }) => lock, { message: ByType });
}

export class Fitting {
  @Subscribe('q', { message: ByZod })
  output(_lock: { id: string; at: number }, _ctx: RabbitContext) {}

  @Subscribe('q', { message: ByZod, orderBy: (lock) => lock.id })
  async part(@Payload() _lock: { id: string }, @Ctx() _ctx: RabbitContext) {}

  @Subscribe('q', { message: ByType })
  nothing() {}

  @Subscribe('q', { message: ByType, batch: { size: 5, wait: '1s' } })
  many(_locks: { id: string }[]) {}

  @Subscribe('q', { routingKey: 'a.*' })
  free(_anything: symbol) {}

  @RpcHandler('q', { message: Check })
  value(query: { id: string }) {
    return query.id;
  }

  @RpcHandler('q', { message: CheckByType })
  async promise() {
    return true;
  }

  @RpcHandler('q', { message: CheckByType })
  observable() {
    return of(true);
  }

  @RpcHandler('q', { message: CheckByType })
  async *items() {
    yield true;
  }
}

export class Misfitting {
  // @ts-expect-error a handler gets the schema's output, not its input
  @Subscribe('q', { message: ByZod })
  input(_lock: { id: string; at: string }) {}

  // @ts-expect-error it wants more than the contract gives
  @Subscribe('q', { message: ByType })
  more(_lock: { id: string; amount: number }) {}

  // @ts-expect-error a batch is an array
  @Subscribe('q', { message: ByType, batch: { size: 5, wait: '1s' } })
  one(_lock: { id: string }) {}

  // @ts-expect-error a request needs RpcHandler
  @Subscribe('q', { message: Check })
  silent() {}

  // @ts-expect-error a wrong request
  @RpcHandler('q', { message: CheckByType })
  request(_query: { id: number }) {
    return true;
  }

  // @ts-expect-error a wrong reply
  @RpcHandler('q', { message: CheckByType })
  async reply() {
    return 'yes';
  }

  // @ts-expect-error no reply
  @RpcHandler('q', { message: CheckByType })
  none() {}
}

class LineDto {
  count!: number;
  isEmpty() {
    return this.count === 0;
  }
}
class OrderDto {
  at?: Date;
  lines!: LineDto[];
}
const ByDto = defineMessage({ ...to, schema: classValidator(OrderDto) });
const Reserve = defineRpc({
  ...to,
  request: z.string(),
  reply: z.number(),
  errors: { SOLD_OUT: z.object({ left: z.string().transform(Number) }), CLOSED: null },
});

export class Stock {
  @RpcHandler('stock', { message: Reserve })
  reserve(id: string) {
    return id.length;
  }

  @Subscribe('orders', { message: ByDto })
  handle(_order: OrderDto) {}
}

export async function dtosAndErrors(rabbit: RabbitClient, error: unknown) {
  await rabbit.publish(ByDto, new OrderDto());
  await rabbit.publish(ByDto, { at: new Date(), lines: [{ count: 1 }] });
  // @ts-expect-error The count is not a number.
  await rabbit.publish(ByDto, { lines: [{ count: '1' }] });

  expectTypeOf(await rabbit.request(Reserve, 'a')).toEqualTypeOf<number>();
  if (Reserve.isError(error, 'SOLD_OUT')) expectTypeOf(error.details.left).toEqualTypeOf<number>();
  if (Reserve.isError(error)) {
    expectTypeOf(error.code).toEqualTypeOf<'SOLD_OUT' | 'CLOSED'>();
    if (error.code === 'SOLD_OUT') expectTypeOf(error.details.left).toEqualTypeOf<number>();
  }
  Reserve.error('SOLD_OUT', { left: '1' }, 'One is left');
  Reserve.error('CLOSED');
  // @ts-expect-error The code is misspelt.
  Reserve.isError(error, 'SOLDOUT');
  // @ts-expect-error The code is misspelt.
  Reserve.error('SOLDOUT', { left: '1' });
  // @ts-expect-error The details are missing.
  Reserve.error('SOLD_OUT');
  // @ts-expect-error A handler passes the schema's input.
  Reserve.error('SOLD_OUT', { left: 1 });
  // @ts-expect-error This error has no details.
  Reserve.error('CLOSED', {});
  // @ts-expect-error This contract declares no errors.
  Check.isError(error, 'CLOSED');
}
