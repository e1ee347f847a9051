import { Controller, Inject, Injectable, Module, Scope, UseGuards } from '@nestjs/common';
import { APP_GUARD, APP_INTERCEPTOR, ContextIdFactory, ModuleRef, REQUEST } from '@nestjs/core';
import type { RequestContext } from '@nestjs/microservices';
import { RpcHandler, Subscribe } from 'nestjs-warren';
import { map, type Observable } from 'rxjs';
import { describe, expect, it, onTestFinished } from 'vitest';
import { observe, startApp, unique } from '../../support/index.js';

const queues = (...keys: string[]) => ({ queues: Object.fromEntries(keys.map((key) => [key, {}])) });

function answering(queue: string) {
  @Injectable()
  class Answers {
    @RpcHandler(queue)
    answer() {
      return queue;
    }
  }
  return Answers;
}

describe('handlers', () => {
  it('are found on controllers and on every kind of provider, each once', async () => {
    @Controller()
    class OnController extends answering('controller') {}
    @Injectable({ scope: Scope.TRANSIENT })
    class Transient extends answering('transient') {}
    const [Value, Factory, Scoped, Token, Twice] = ['value', 'factory', 'scoped', 'token', 'twice'].map(
      answering,
    );
    @Module({ providers: [Twice!] })
    class OtherModule {}
    const keys = ['controller', 'transient', 'value', 'factory', 'scoped', 'token', 'twice'];

    const { rabbit } = await startApp({
      config: queues(...keys),
      imports: [OtherModule],
      controllers: [OnController],
      providers: [
        Transient,
        { provide: 'VALUE', useValue: new Value!() },
        { provide: 'FACTORY', useFactory: () => Promise.resolve(new Factory!()) },
        { provide: Scoped!, useFactory: () => new Scoped!(), scope: Scope.REQUEST },
        { provide: Symbol('token'), useClass: Token! },
        Twice!,
        { provide: 'ALIAS', useExisting: Twice },
        { provide: 'PASSED ON', inject: [Twice!], useFactory: (twice: unknown) => twice },
        ...[null, 0, 'text', Object.create(null), () => {}].map((useValue) => ({
          provide: Symbol(),
          useValue,
        })),
      ],
    });

    expect(await Promise.all(keys.map((key) => rabbit.request('', key, null)))).toEqual(keys);
  });

  it('are inherited, can be overridden or moved, and can take several queues', async () => {
    const wrapping: MethodDecorator = (_, __, descriptor: PropertyDescriptor) => {
      const inner = descriptor.value;
      descriptor.value = () => `wrapped ${inner()}`;
    };
    class Base {
      @RpcHandler('a')
      inherited() {
        return this.constructor.name;
      }
      @RpcHandler('b')
      overridden() {
        return 'base';
      }
      @RpcHandler('not configured')
      moved() {
        return 'base';
      }
    }
    @Injectable()
    class Child extends Base {
      override overridden() {
        return 'child';
      }
      @RpcHandler('c')
      @wrapping
      @RpcHandler('d')
      override moved() {
        return 'moved';
      }
      get trap(): never {
        throw new Error('A getter was called');
      }
    }
    const { rabbit } = await startApp({ config: queues('a', 'b', 'c', 'd'), providers: [Child] });

    const replies = await Promise.all(['a', 'b', 'c', 'd'].map((key) => rabbit.request('', key, null)));

    expect(replies).toEqual(['Child', 'child', 'wrapped moved', 'wrapped moved']);
  });

  it('cannot be static', () => {
    expect(() => {
      class Handlers {
        @Subscribe('a')
        static handle() {}
      }
      return Handlers;
    }).toThrow('handle must be an instance method');
  });
});

describe('request scope', () => {
  let made = 0;

  @Injectable({ scope: Scope.REQUEST })
  class UnitOfWork {
    readonly id = ++made;
    readonly notes: string[] = [];
    constructor(@Inject(REQUEST) readonly request: RequestContext<any, any>) {
      if (request.data === 'unbuildable') throw new Error('No database');
    }
  }

  @Injectable()
  class Noting {
    constructor(private readonly work: UnitOfWork) {}
    canActivate() {
      return this.work.notes.push('guard') > 0;
    }
    intercept(_: unknown, next: { handle(): Observable<object> }) {
      return next.handle().pipe(map((reply) => ({ ...reply, intercepted: this.work.id })));
    }
  }

  @Injectable()
  class Handlers {
    constructor(
      private readonly work: UnitOfWork,
      private readonly moduleRef: ModuleRef,
    ) {}

    @RpcHandler('calls')
    @UseGuards(Noting)
    async answer() {
      const { id, notes, request } = this.work;
      const resolved = await this.moduleRef.resolve(UnitOfWork, ContextIdFactory.getByRequest(request));
      return { id, notes, data: request.getData(), queue: request.getContext().queue, resolved: resolved.id };
    }

    @Subscribe('events')
    handle() {}
  }

  const config = { queues: { calls: {}, events: { retry: false as const } } };

  it('gives each message fresh instances, which its handler, enhancers and ModuleRef share', async () => {
    const { rabbit } = await startApp({
      config,
      globalEnhancers: ['interceptors'],
      providers: [UnitOfWork, Handlers, { provide: APP_INTERCEPTOR, useClass: Noting, scope: Scope.REQUEST }],
    });

    const replies = await Promise.all([0, 1, 2].map((n) => rabbit.request<any>('', 'calls', n)));

    expect(new Set(replies.map(({ id }) => id)).size).toBe(3);
    expect(replies).toEqual(
      replies.map(({ id }, data) => ({
        id,
        data,
        notes: ['guard'],
        queue: unique('calls'),
        resolved: id,
        intercepted: id,
      })),
    );
  });

  it('counts a dependency that cannot be instantiated as a failure of that message alone', async () => {
    const { rabbit } = await startApp({ config, providers: [UnitOfWork, Handlers] });

    await rabbit.send('events', 'unbuildable');

    const parked = await (await observe()).take(unique('events.dlq'));
    expect(parked.headers).toMatchObject({
      'x-exception-message': 'No database',
      'x-warren-reason': 'exhausted',
    });
    expect(await rabbit.request('', 'calls', 1)).toMatchObject({ data: 1 });
  });

  it('does not instantiate a global HTTP guard for a message, on a controller either', async () => {
    @Injectable({ scope: Scope.REQUEST })
    class TenantGuard {
      readonly tenant: string;
      constructor(@Inject(REQUEST) request: { headers: Record<string, string> }) {
        this.tenant = request.headers['x-tenant']!;
      }
      canActivate() {
        return this.tenant === 'known';
      }
    }
    @Controller()
    class OnController extends answering('a') {}

    const { rabbit } = await startApp({
      config: queues('a', 'b'),
      controllers: [OnController],
      providers: [answering('b'), { provide: APP_GUARD, useClass: TenantGuard, scope: Scope.REQUEST }],
    });

    expect([await rabbit.request('', 'a', null), await rabbit.request('', 'b', null)]).toEqual(['a', 'b']);
  });

  it("keeps a durable provider for each tenant, with its strategy's payload", async () => {
    const tenants = new Map<string, { id: number }>();
    ContextIdFactory.apply({
      attach(contextId, { data: tenant }: any) {
        if (!tenants.has(tenant)) tenants.set(tenant, ContextIdFactory.create());
        return {
          resolve: (info) => (info.isTreeDurable ? tenants.get(tenant)! : contextId),
          payload: { tenant },
        };
      },
    });
    onTestFinished(() => ContextIdFactory.apply(undefined as never));
    @Injectable({ scope: Scope.REQUEST, durable: true })
    class PerTenant {
      private calls = 0;
      constructor(@Inject(REQUEST) private readonly payload: { tenant: string }) {}
      @RpcHandler('calls')
      answer() {
        return `${this.payload.tenant} ${++this.calls}`;
      }
    }
    const { rabbit } = await startApp({ config, providers: [PerTenant] });

    const replies = [];
    for (const tenant of ['a', 'b', 'a']) replies.push(await rabbit.request('', 'calls', tenant));

    expect(replies).toEqual(['a 1', 'b 1', 'a 2']);
  });
});
