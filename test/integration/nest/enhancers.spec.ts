import {
  type ArgumentsHost,
  type CallHandler,
  Catch,
  type ExecutionContext,
  Injectable,
  SetMetadata,
  UnauthorizedException,
  UseFilters,
  UseGuards,
  UseInterceptors,
} from '@nestjs/common';
import { APP_FILTER, APP_GUARD, APP_INTERCEPTOR, APP_PIPE, Reflector } from '@nestjs/core';
import { BaseRpcExceptionFilter, RpcException } from '@nestjs/microservices';
import { PermanentError, type RabbitContext, RpcError, RpcHandler, Subscribe } from 'nestjs-warren';
import { catchError, lastValueFrom, map, of, throwError, toArray } from 'rxjs';
import { describe, expect, it } from 'vitest';
import { observe, startApp, unique } from '../../support/index.js';

type AppOptions = NonNullable<Parameters<typeof startApp>[0]>;

/** One method, under `decorator`, that takes the queues `events` (two attempts) and `calls`. */
async function startWith(
  decorator: MethodDecorator,
  run: (payload: any) => unknown,
  options: AppOptions = {},
) {
  @Injectable()
  class Handlers {
    @Subscribe('events')
    @RpcHandler('calls')
    @decorator
    handle(payload: unknown) {
      return run(payload);
    }
  }
  const app = await startApp({
    ...options,
    config: { queues: { events: { retry: { delays: [0] } }, calls: {} } },
    providers: [Handlers, ...(options.providers ?? [])],
  });
  const broker = await observe();
  return {
    ...app,
    broker,
    /** The reply, or the error's code and message. */
    ask: (payload: unknown) =>
      app.rabbit.request('', 'calls', payload).catch(({ code, message }) => `${code}: ${message}`),
    /** Sends a message that is to be parked, and gives the reason, attempts and cause. */
    park: async (payload: unknown) => {
      await app.rabbit.send('events', payload);
      const { headers } = await broker.take(unique('events.dlq'));
      return [headers['x-warren-reason'], headers['x-warren-attempts'], headers['x-exception-message']];
    },
  };
}

const none: MethodDecorator = () => {};
const fail = (message: string) => Promise.reject(new Error(message));

describe('a guard', () => {
  it('is injected, and sees the message, the class and the metadata of the method', async () => {
    const seen: unknown[] = [];
    @Injectable()
    class RoleGuard {
      constructor(private readonly reflector: Reflector) {}
      canActivate(context: ExecutionContext) {
        const rpc = context.switchToRpc();
        seen.push(context.getType(), context.getClass().name, rpc.getContext<RabbitContext>().queue);
        return rpc.getData() === this.reflector.get('role', context.getHandler());
      }
    }
    @Injectable()
    @UseGuards(RoleGuard)
    class Guarded {
      @SetMetadata('role', 'admin')
      @RpcHandler('calls')
      answer() {
        return 'let in';
      }
    }
    const { rabbit } = await startApp({ config: { queues: { calls: {} } }, providers: [Guarded] });

    expect(await rabbit.request('', 'calls', 'admin')).toBe('let in');
    expect(seen).toEqual(['rpc', 'Guarded', unique('calls')]);
    await expect(rabbit.request('', 'calls', 'guest')).rejects.toMatchObject({ code: 'FORBIDDEN' });
  });

  it('parks at once when it denies access, and is retried when it throws', async () => {
    const verdicts: Record<string, () => Promise<boolean>> = {
      no: () => Promise.resolve(false),
      http: () => Promise.reject(new UnauthorizedException('Who?')),
      rpc: () => Promise.reject(new RpcException('Not you')),
      ours: () => Promise.reject(new RpcError('BANNED', 'Never')),
      broken: () => fail('No database'),
    };
    const guard = {
      canActivate: (context: ExecutionContext) => verdicts[context.getArgByIndex<string>(0)]!(),
    };
    const { park, ask } = await startWith(UseGuards(guard), () => 'ran');
    const outcomes = [];

    for (const kind of Object.keys(verdicts)) outcomes.push([...(await park(kind)), await ask(kind)]);

    expect(outcomes).toEqual([
      ['forbidden', 1, 'Forbidden resource', 'FORBIDDEN: Forbidden resource'],
      ['forbidden', 1, 'Who?', 'UNAUTHORIZED: Who?'],
      ['forbidden', 1, 'Not you', 'RPC_EXCEPTION: Not you'],
      ['forbidden', 1, 'Never', 'BANNED: Never'],
      ['exhausted', 2, 'No database', expect.stringMatching(/^INTERNAL/)],
    ]);
  });
});

describe('an interceptor', () => {
  const doubling = { intercept: (_: unknown, next: CallHandler) => next.handle().pipe(map((n) => n * 2)) };

  it("changes a reply, and each item of a handler's Observable", async () => {
    const { rabbit, ask } = await startWith(UseInterceptors(doubling), (n) => (n ? n : of(1, 2)));

    expect(await ask(4)).toBe(8);
    expect(await lastValueFrom(rabbit.stream('', 'calls', 0).pipe(toArray()))).toEqual([2, 4]);
  });

  it('changes each item of an async iterable too', async () => {
    const { rabbit } = await startWith(UseInterceptors(doubling), async function* () {
      yield* [1, 2];
    });

    expect(await lastValueFrom(rabbit.stream('', 'calls', 0).pipe(toArray()))).toEqual([2, 4]);
  });

  it("lets a handler's failure through, or makes it permanent", async () => {
    const judging = {
      intercept: (_: unknown, next: CallHandler) =>
        next
          .handle()
          .pipe(
            catchError((error) =>
              throwError(() => (error.message === 'final' ? new PermanentError('Judged') : error)),
            ),
          ),
    };
    const { park } = await startWith(UseInterceptors(judging), fail);

    expect(await park('passing')).toEqual(['exhausted', 2, 'passing']);
    expect(await park('final')).toEqual(['permanent', 1, 'Judged']);
  });
});

describe('a filter', () => {
  function filtering(react: (error: any, host: ArgumentsHost) => unknown) {
    @Catch()
    class Filter {
      catch(error: unknown, host: ArgumentsHost) {
        return react(error, host);
      }
    }
    return UseFilters(Filter);
  }

  it('that only logs, or returns a value, cannot turn a failed message into a handled one', async () => {
    const seen: unknown[] = [];
    const filter = filtering(({ message }) => (seen.push(message), message === 'quiet' ? undefined : false));
    const { park, ask } = await startWith(filter, fail);

    expect(await park('quiet')).toEqual(['exhausted', 2, 'quiet']);
    expect(await park('valued')).toEqual(['exhausted', 2, 'valued']);
    expect(await ask('quiet')).toMatch(/^INTERNAL/);
    expect(await ask('valued')).toBe(false);
    expect(seen).toEqual(['quiet', 'quiet', 'valued', 'valued', 'quiet', 'valued']);
  });

  it('replaces the error by throwing, or by returning a failing Observable', async () => {
    const filter = filtering(({ message }) => {
      if (message === 'throws') throw new PermanentError('Replaced');
      return throwError(() => ({ code: 'MAPPED', message: 'Mapped' }));
    });
    const { park, ask } = await startWith(filter, fail);

    expect(await park('throws')).toEqual(['permanent', 1, 'Replaced']);
    expect(await park('returns')).toEqual(['exhausted', 2, 'Mapped']);
    expect(await ask('returns')).toBe('MAPPED: Mapped');
  });

  it('can settle the message itself', async () => {
    const filter = filtering((_, host) => host.switchToRpc().getContext<RabbitContext>().park('filtered'));
    const { park } = await startWith(filter, fail);

    expect(await park('any')).toEqual(['filtered', 1, 'filtered']);
  });

  it("can be Nest's BaseRpcExceptionFilter, and sees only the errors that it catches", async () => {
    @Catch(RpcException)
    class Filter extends BaseRpcExceptionFilter {}
    const { ask } = await startWith(UseFilters(Filter), (kind) => {
      throw kind === 'nest' ? new RpcException('No stock') : new RpcError('OURS', 'Untouched');
    });

    expect([await ask('nest'), await ask('ours')]).toEqual(['RPC_EXCEPTION: No stock', 'OURS: Untouched']);
  });

  it('sees an error in mid-stream', async () => {
    const { rabbit } = await startWith(
      filtering(({ message }) => `after ${message}`),
      async function* () {
        yield 1;
        await fail('a break');
      },
    );

    expect(await lastValueFrom(rabbit.stream('', 'calls', 0).pipe(toArray()))).toEqual([1, 'after a break']);
  });
});

describe('global enhancers', () => {
  it('that are written for HTTP leave handlers alone, and still apply to HTTP', async () => {
    @Catch()
    class ForHttp {
      canActivate(context: ExecutionContext) {
        return context.switchToHttp().getRequest().headers.authorization === 'secret';
      }
      intercept(context: ExecutionContext, next: CallHandler) {
        context.switchToHttp().getResponse().setHeader('x-seen', '1');
        return next.handle();
      }
      catch(_: unknown, host: ArgumentsHost) {
        host.switchToHttp().getResponse().status(418).end();
      }
    }
    const providers = [APP_GUARD, APP_INTERCEPTOR, APP_FILTER].map((provide) => ({
      provide,
      useClass: ForHttp,
    }));
    const { app, ask, park } = await startWith(none, (text) => (text === 'ok' ? 'ran' : fail(text)), {
      providers,
    });
    await app.listen(0, '127.0.0.1');

    expect(await ask('ok')).toBe('ran');
    expect(await park('own error')).toEqual(['exhausted', 2, 'own error']);
    expect((await fetch(await app.getUrl())).status).toBe(418);
  });

  it.each<[AppOptions['globalEnhancers'], string[]]>([
    [undefined, ['pipes']],
    [[], []],
    [
      ['guards', 'filters'],
      ['guards', 'filters'],
    ],
    [
      ['interceptors', 'pipes'],
      ['interceptors', 'pipes'],
    ],
  ])('with globalEnhancers %j are %j', async (globalEnhancers, expected) => {
    const ran: string[] = [];
    @Catch()
    class Noting {
      canActivate = () => ran.push('guards') > 0;
      intercept = (_: unknown, next: CallHandler) => (ran.push('interceptors'), next.handle());
      transform = (value: unknown) => (ran.push('pipes'), value);
      catch = () => void ran.push('filters');
    }
    const tokens = [APP_GUARD, APP_INTERCEPTOR, APP_PIPE, APP_FILTER];
    const providers = tokens.map((provide) => ({ provide, useClass: Noting }));
    const { ask } = await startWith(none, fail, { globalEnhancers, providers });

    await ask('any');

    expect(ran).toEqual(expected);
  });
});
