// Nest silently skips an enhancer class that it cannot find. A handler must never run unguarded.
import { Controller, Injectable, ParseIntPipe, Scope, UseGuards } from '@nestjs/common';
import { Payload } from '@nestjs/microservices';
import { RpcHandler } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { startApp } from '../../support/index.js';

@Injectable()
class Refusing {
  canActivate() {
    return false;
  }
}

function guarded(queue: string, guard: any = Refusing) {
  @Injectable()
  class Guarded {
    @RpcHandler(queue)
    @UseGuards(guard)
    answer() {
      return 'let in';
    }
  }
  return Guarded;
}

const queues = (...keys: string[]) => ({ queues: Object.fromEntries(keys.map((key) => [key, {}])) });

it('applies a guard on a controller, under another token, and from a factory', async () => {
  @Controller()
  class OnController extends guarded('controller') {}
  @Controller({ scope: Scope.REQUEST })
  class OnScopedController extends guarded('scoped') {}
  const Made = guarded('factory', new Refusing());
  const keys = ['controller', 'scoped', 'token', 'factory'];
  const { rabbit } = await startApp({
    config: queues(...keys),
    controllers: [OnController, OnScopedController],
    providers: [
      { provide: 'TOKEN', useClass: guarded('token') },
      { provide: 'FACTORY', useFactory: () => new Made() },
    ],
  });

  const replies = keys.map((key) => rabbit.request('', key, null).catch(({ code }) => code));

  expect(await Promise.all(replies)).toEqual(keys.map(() => 'FORBIDDEN'));
});

it('fails start-up for an enhancer class that Nest has not instantiated', async () => {
  class Piped {
    @RpcHandler('value')
    answer(@Payload(ParseIntPipe) _count: number) {}
  }
  const Made = guarded('factory');

  const error = await startApp({
    config: queues('factory', 'value'),
    providers: [
      { provide: 'FACTORY', useFactory: () => new Made() },
      { provide: 'VALUE', useValue: new Piped() },
    ],
  }).catch((thrown) => thrown);

  expect(error.code).toBe('INVALID_CONFIG');
  expect(error.message.split('\n')).toEqual([
    expect.stringMatching(/^Guarded\.answer would run without Refusing.* pass an instance/),
    expect.stringMatching(/^Piped\.answer would run without ParseIntPipe/),
  ]);
});

it("fails start-up for an override that keeps a method's queue, but not its guard", async () => {
  @Injectable()
  class Careless extends guarded('careless') {
    override answer() {
      return 'unguarded';
    }
  }
  @Injectable()
  class Careful extends guarded('careful') {
    @UseGuards(Refusing)
    override answer() {
      return 'guarded';
    }
  }

  const error = await startApp({
    config: queues('careless', 'careful'),
    providers: [Careless, Careful],
  }).catch((thrown) => thrown);

  expect(error.code).toBe('INVALID_CONFIG');
  expect(error.message.split('\n')).toEqual([
    expect.stringMatching(/^Careless\.answer would run without the guards of Guarded\.answer/),
  ]);
});
