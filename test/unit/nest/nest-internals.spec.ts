// Each test states one fact about Nest that `src/nest/internals` relies on, and uses nothing of ours.
import 'reflect-metadata';
import { Controller, Global, Injectable, Module, type ModuleMetadata, Scope } from '@nestjs/common';
import { UseFilters, UseGuards, UseInterceptors, UsePipes } from '@nestjs/common';
import { APP_GUARD, ContextIdFactory, DiscoveryModule, DiscoveryService } from '@nestjs/core';
import { ExternalContextCreator, ModuleRef, ModulesContainer, NestFactory } from '@nestjs/core';
import { Ctx, Payload } from '@nestjs/microservices';
import { Test } from '@nestjs/testing';
import { lastValueFrom, type Observable } from 'rxjs';
import { expect, it, onTestFinished, vi } from 'vitest';

async function start(metadata: ModuleMetadata) {
  @Module({ ...metadata, imports: [DiscoveryModule, ...(metadata.imports ?? [])] })
  class AppModule {}
  const app = await NestFactory.createApplicationContext(AppModule, { logger: false, abortOnError: false });
  onTestFinished(() => app.close());
  return { app, moduleRef: app.get<any>(ModuleRef) };
}

const enhancer = {
  canActivate: () => true,
  transform: (value: unknown) => value,
  intercept: (_: unknown, next: { handle(): Observable<unknown> }) => next.handle(),
  catch: () => 'filtered',
};

@Injectable()
class Handlers {
  @UseGuards(enhancer)
  @UsePipes(enhancer)
  @UseInterceptors(enhancer)
  @UseFilters(enhancer)
  handle(@Ctx() ctx: unknown, @Payload('id', enhancer) id: unknown) {
    return [ctx, id];
  }
}

it('keeps @Payload as type 3 and @Ctx as type 6, under __routeArguments__', () => {
  expect(Reflect.getMetadata('__routeArguments__', Handlers, 'handle')).toEqual({
    '6:0': { index: 0, pipes: [] },
    '3:1': { index: 1, data: 'id', pipes: [enhancer] },
  });
});

it.each(['__guards__', '__pipes__', '__interceptors__', '__exceptionFilters__'])(
  "keeps a method's enhancers under %s",
  (key) => {
    expect(Reflect.getMetadata(key, Reflect.get(Handlers.prototype, 'handle'))).toEqual([enhancer]);
  },
);

it("builds a call from the steps that we replace, and from the container's applicationConfig", async () => {
  const { app, moduleRef } = await start({ providers: [Handlers] });
  const creator: any = ExternalContextCreator.fromContainer(moduleRef.container);
  const steps = {
    reflectCallbackMetadata: creator.contextUtils,
    createGuardsFn: creator,
    getParamValue: creator,
    intercept: creator.interceptorsConsumer,
    ...Object.fromEntries(
      ['Guards', 'Pipes', 'Interceptors', 'Filters']
        .flatMap((kind) => [`getGlobal${kind}`, `getGlobalRequest${kind}`])
        .map((name) => [name, moduleRef.container.applicationConfig]),
    ),
  };
  const spies = Object.entries(steps).map(([name, owner]) => [name, vi.spyOn(owner, name)] as const);
  creator.transformToResult = (result: unknown) => result;
  creator.externalErrorProxy = { createProxy: (call: unknown, filters: unknown) => ({ call, filters }) };
  const values = { exchangeKeyForValue: (type: number, data: unknown, args: unknown) => [type, data, args] };
  const instance = app.get(Handlers);

  const { call, filters } = creator.create(
    instance,
    Reflect.get(instance, 'handle'),
    'handle',
    '__routeArguments__',
    values,
    ContextIdFactory.create(),
    undefined,
    undefined,
    'rpc',
  );

  expect(await lastValueFrom(await call('a', 'b'))).toEqual([
    [6, undefined, ['a', 'b']],
    [3, 'id', ['a', 'b']],
  ]);
  expect(spies.filter(([, spy]) => spy.mock.calls.length === 0).map(([name]) => name)).toEqual([]);
  expect(creator.interceptorsConsumer.intercept.mock.calls[0][0]).toEqual([enhancer]);
  expect(filters.invokeCustomFilters(new Error(), {})).toBe('filtered');
});

it('looks for an enhancer class among the injectables of the module that getContextModuleKey names', async () => {
  @Injectable()
  class Refusing {
    canActivate = () => false;
  }
  @Controller()
  class Routes {
    @UseGuards(Refusing)
    handle() {}
  }
  const { app, moduleRef } = await start({ controllers: [Routes] });
  const { host: module, instance } = app.get(DiscoveryService).getControllers()[0]!;
  const creator: any = ExternalContextCreator.fromContainer(moduleRef.container);
  creator.getContextModuleKey = () => module!.token;

  const call = creator.create(instance, instance.handle, 'handle');

  expect(module!.injectables.has(Refusing)).toBe(true);
  await expect(call()).rejects.toThrow('Forbidden resource');
});

it("hands an error and the arguments to the `next` of an error proxy's handler", async () => {
  const { moduleRef } = await start({});
  const { externalErrorProxy } = ExternalContextCreator.fromContainer(moduleRef.container) as any;
  const next = (error: unknown, host: any) => [error, host.getType(), host.getArgs()];

  const proxy = externalErrorProxy.createProxy(() => Promise.reject('thrown'), { next }, 'rpc');

  expect(await proxy('a', 'b')).toEqual(['thrown', 'rpc', ['a', 'b']]);
});

it("reads a request's context id from a symbol, before anything else", () => {
  const key: unknown = ContextIdFactory.getByRequest(new Proxy({}, { get: (_, name) => name }));
  const contextId = ContextIdFactory.create();

  expect(typeof key).toBe('symbol');
  expect(ContextIdFactory.getByRequest({ [key as symbol]: contextId })).toBe(contextId);
});

it("instantiates a controller's scoped global enhancers in the injector's loadEnhancersPerContext", async () => {
  let guards = 0;
  @Injectable({ scope: Scope.REQUEST })
  class Guard {
    readonly number = ++guards;
  }
  @Controller()
  class Routes {}
  const { app, moduleRef } = await start({
    controllers: [Routes],
    providers: [{ provide: APP_GUARD, useClass: Guard, scope: Scope.REQUEST }],
  });
  const host = app.get(DiscoveryService).getControllers()[0]!;
  const load = (injector: any) =>
    injector.loadPerContext(
      host.instance,
      host.host,
      host.host!.controllers,
      ContextIdFactory.create(),
      host,
    );
  const without = Object.create(moduleRef.injector);
  without.loadEnhancersPerContext = (_: unknown, ...rest: unknown[]) =>
    moduleRef.injector.loadEnhancersPerContext({ getEnhancersMetadata: () => [] }, ...rest);

  const [{ token }] = moduleRef.container.applicationConfig.getGlobalRequestGuards();
  expect(host.getEnhancersMetadata()!.map((tied) => tied.token)).toEqual([token]);
  expect([await load(without), guards]).toEqual([expect.any(Routes), 0]);
  expect([await load(moduleRef.injector), guards]).toEqual([expect.any(Routes), 1]);
});

it("orders hooks by each module's distance, as it is after the constructors", async () => {
  const order: string[] = [];
  const moduleAt = (name: string, distance?: number) => {
    @Module({})
    class Placed {
      constructor(modules: ModulesContainer) {
        const own = [...modules.values()].find(({ metatype }) => metatype === Placed)!;
        own.distance = distance ?? own.distance;
      }
      onModuleInit = () => order.push(name);
      onModuleDestroy = () => order.push(name);
    }
    return Placed;
  };
  const global = moduleAt('global');
  Global()(global);
  const imports = [moduleAt('inner', -1), global, moduleAt('plain'), moduleAt('outer', Infinity)];

  const app = await (await Test.createTestingModule({ imports }).compile()).init();
  await app.close();

  expect(order).toEqual(['outer', 'global', 'plain', 'inner', 'inner', 'plain', 'global', 'outer']);
});
