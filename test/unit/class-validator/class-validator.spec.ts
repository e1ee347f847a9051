import 'reflect-metadata';
import { Logger, ParseArrayPipe, UsePipes, ValidationPipe } from '@nestjs/common';
import { APP_PIPE } from '@nestjs/core';
import { Payload } from '@nestjs/microservices';
import { Transform, Type } from 'class-transformer';
import {
  IsDate,
  IsEmail,
  IsInt,
  IsOptional,
  IsString,
  Min,
  Validate,
  ValidateNested,
  ValidatorConstraint,
} from 'class-validator';
import { defineMessage, RabbitClient, RabbitModule, Subscribe } from 'nestjs-warren';
import { classValidator } from 'nestjs-warren/class-validator';
import { MemoryBroker } from 'nestjs-warren/testing';
import { describe, expect, it, vi } from 'vitest';
import { boot } from '../../support/memory-app.js';

class Line {
  @IsInt()
  @Min(1)
  count!: number;
}

class Order {
  @IsString()
  @Transform(({ value }) => `#${value.trim()}`)
  id!: string;

  @IsOptional()
  @IsDate()
  @Type(() => Date)
  at?: Date;

  @ValidateNested({ each: true })
  @Type(() => Line)
  lines!: Line[];

  total() {
    return this.lines.reduce((sum, { count }) => sum + count, 0);
  }
}

const Placed = defineMessage({ exchange: '', routingKey: 'orders', schema: classValidator(Order) });
const check = (payload: unknown, options?, dto: any = Order) =>
  classValidator(dto, options)['~standard'].validate(payload);

async function start(provider, pipe?: ValidationPipe) {
  const broker = new MemoryBroker();
  const logs: string[] = [];
  for (const level of ['warn', 'error'] as const)
    vi.spyOn(Logger.prototype, level).mockImplementation((line) => void logs.push(line));
  const { app } = await boot({
    imports: [RabbitModule.forRoot({ transport: broker, config: { queues: { orders: {} } } })],
    providers: [provider, ...(pipe ? [{ provide: APP_PIPE, useValue: pipe }] : [])],
  });
  return { broker, logs, rabbit: app.get(RabbitClient) };
}

describe('a DTO as the schema of a contract', () => {
  async function startOrders(pipe?: ValidationPipe) {
    const handled: Order[] = [];
    class Orders {
      @Subscribe('orders', { message: Placed })
      handle(order: Order) {
        handled.push(order);
      }
    }
    return { handled, ...(await start(Orders, pipe)) };
  }

  it.each([undefined, { whitelist: true }, { transform: true }])(
    'gives the handler an instance that is transformed once, with the global pipe %j',
    async (options) => {
      const { rabbit, broker, handled } = await startOrders(options && new ValidationPipe(options));

      await rabbit.publish(Placed, { id: 'a', at: new Date(5), lines: [{ count: 2 }, { count: 3 }] });
      await broker.idle();

      expect(handled).toMatchObject([{ id: '#a', at: new Date(5) }]);
      expect(handled[0].total()).toBe(5);
      expect(handled[0].lines[0]).toBeInstanceOf(Line);
    },
  );

  it('refuses a bad payload in the sender, and parks one from elsewhere, naming the field', async () => {
    const { rabbit, broker, logs } = await startOrders();
    const bad = { id: 'a', lines: [{ count: 1 }, { count: 0 }] };
    const reason = 'lines.1.count: count must not be less than 1';

    await expect(rabbit.publish(Placed, bad)).rejects.toThrow(reason);
    await rabbit.send('orders', bad);
    await broker.idle();

    expect(broker.messages('orders.dlq').map(({ headers }) => headers)).toMatchObject([
      { 'x-warren-reason': 'invalid', 'x-exception-message': expect.stringContaining(reason) },
    ]);
    expect(logs).toEqual([expect.stringContaining('does not fit the schema at lines.1.count')]);
  });

  it('keeps the order of publishes that are not awaited one by one', async () => {
    const { rabbit, broker, handled } = await startOrders();
    const orders = [9, 0, 3].map((size) => ({ id: `${size}`, lines: Array(size).fill({ count: 1 }) }));

    await Promise.all(orders.map((order) => rabbit.publish(Placed, order)));
    await broker.idle();

    expect(handled.map(({ id }) => id)).toEqual(['#9', '#0', '#3']);
  });
});

describe('classValidator', () => {
  it.each([[null], [undefined], ['Order'], [7], [[]], [Buffer.from('{}')]])('refuses %j', async (payload) => {
    expect(await check(payload)).toEqual({ issues: [{ message: 'must be an object' }] });
  });

  it('reports a payload that cannot be transformed as invalid', async () => {
    const deep = JSON.parse(`${'{"a":'.repeat(20_000)}1${'}'.repeat(20_000)}`);
    for (const payload of [{ id: 7 }, deep])
      expect((await check(payload)).issues?.[0].message).toContain('cannot be converted to Order');
  });

  it("passes on both libraries' options", async () => {
    const extra = { count: 1, admin: true };
    expect(await check(extra, {}, Line)).toEqual({ value: extra });
    expect(await check(extra, { whitelist: true }, Line)).toEqual({ value: { count: 1 } });
    const transformOptions = { enableImplicitConversion: true };
    expect(await check({ count: '2' }, { transformOptions }, Line)).toEqual({ value: { count: 2 } });
  });

  it('awaits an async constraint, and rejects if that throws, so that the message is retried', async () => {
    @ValidatorConstraint()
    class IsKnown {
      async validate(id: string) {
        if (id === 'down') throw new Error('No database');
        return id === 'known';
      }
    }
    class Ref {
      @Validate(IsKnown)
      id!: string;
    }
    expect(await check({ id: 'known' }, {}, Ref)).toEqual({ value: { id: 'known' } });
    expect(await check({ id: 'other' }, {}, Ref)).toMatchObject({ issues: [{ path: ['id'] }] });
    await expect(check({ id: 'down' }, {}, Ref)).rejects.toThrow('No database');
  });

  it('refuses at once what it could not validate with', () => {
    class Bare {}
    class Child extends Line {}
    expect(() => classValidator(Bare)).toThrow('Bare has no decorators');
    expect(() => classValidator(undefined as never)).toThrow('circular import');
    expect(() => classValidator(Child)).not.toThrow();
  });

  it('refuses groups that select no constraint, because every payload would pass', () => {
    class Grouped {
      @IsInt({ groups: ['create'] })
      count!: number;
    }
    expect(() => classValidator(Grouped, { groups: ['craete'] })).toThrow('would check nothing');
    expect(() => classValidator(Grouped, { strictGroups: true })).toThrow('would check nothing');
    expect(() => classValidator(Line, { groups: ['create'] })).toThrow('would check nothing');
    expect(() => classValidator(Line, { groups: ['create'], always: true })).not.toThrow();
    expect(() => classValidator(Grouped, { groups: ['create'] })).not.toThrow();
    expect(() => classValidator(Grouped)).not.toThrow();
  });
});

describe('ValidationPipe', () => {
  class Signup {
    @IsEmail({}, { message: 'email cannot be $value' })
    email!: string;

    @IsInt()
    age!: number;
  }

  it.each([{}, { errorFormat: 'grouped' as const }])(
    'logs why it refused, without the values: %j',
    async (options) => {
      class Signups {
        @Subscribe('orders')
        handle(_signup: Signup) {}
      }
      const { rabbit, broker, logs } = await start(Signups, new ValidationPipe(options));

      await rabbit.send('orders', { email: 'private text' });
      await broker.idle();

      expect(logs).toEqual([
        expect.stringMatching(/; email cannot be \*\*\*; age must be an integer number$/),
      ]);
      expect(broker.messages('orders.dlq')[0].headers['x-exception-message']).toContain('private text');
    },
  );

  const batch = { size: 2, wait: '1s' } as const;
  class Unchecked {
    @Subscribe('orders', { batch })
    handle(_signup: Signup[]) {}
  }
  @UsePipes(ValidationPipe)
  class WithOwnPipe {
    @Subscribe('orders', { batch })
    handle(_signup: Signup[]) {}
  }
  class WithSchema {
    @Subscribe('orders', { batch, schema: classValidator(Signup) })
    handle(_signup: Signup[]) {}
  }
  class WithArrayPipe {
    @Subscribe('orders', { batch })
    handle(@Payload(new ParseArrayPipe({ items: Signup })) _signup: Signup[]) {}
  }

  it.each([
    [Unchecked, true, 1],
    [WithOwnPipe, false, 1],
    [Unchecked, false, 0],
    [WithSchema, true, 0],
    [WithArrayPipe, true, 0],
  ])('warns at start-up only of a batch handler that escapes it: %#', async (provider, isGlobal, count) => {
    const { logs } = await start(provider, isGlobal ? new ValidationPipe() : undefined);

    const warning = expect.stringMatching(`${provider.name}.handle gets .* schema: classValidator`);
    expect(logs).toEqual(Array(count).fill(warning));
  });
});
