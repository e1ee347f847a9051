import { Catch, Controller, ParseIntPipe, UseFilters, UseGuards } from '@nestjs/common';
import { EventPattern, MessagePattern, Payload, RpcException } from '@nestjs/microservices';
import { PermanentError } from 'nestjs-warren';
import { concat, concatMap, lastValueFrom, of, tap, throwError, timer } from 'rxjs';
import { beforeEach, expect, it } from 'vitest';
import { observe, unique } from '../../support/index.js';
import { proxyTo, serve } from '../../support/microservices.js';

let runs: number;
beforeEach(() => void (runs = 0));

function fail(error: unknown = new Error('The database is down')): never {
  runs += 1;
  throw error;
}

@Catch()
class OnlyLogs {
  async catch() {}
}

@Catch()
class Apologises {
  catch() {
    return of('sorry');
  }
}

@Controller()
class Cats {
  @EventPattern<string>('throws')
  throws() {
    fail();
  }

  @EventPattern<string>('observable')
  observable() {
    return timer(1).pipe(concatMap(() => fail()));
  }

  @EventPattern<string>('filtered')
  @UseFilters(OnlyLogs)
  filtered() {
    fail();
  }

  @EventPattern<string>('recovers')
  recovers() {
    if (runs === 0) fail();
    runs += 1;
  }

  @EventPattern<string>('shared')
  first() {}

  @EventPattern<string>('shared')
  second() {
    fail();
  }

  @EventPattern<string>('permanent')
  permanent() {
    fail(new PermanentError('No such cat'));
  }

  @EventPattern<string>('validated')
  validated(@Payload(ParseIntPipe) _age: number) {
    runs += 1;
  }

  @EventPattern<string>('guarded')
  @UseGuards({ canActivate: () => false })
  guarded() {
    runs += 1;
  }

  @MessagePattern('refuses')
  refuses(said: string | object) {
    fail(new RpcException(said));
  }

  @MessagePattern('breaks')
  breaks() {
    fail();
  }

  @MessagePattern('breaks off')
  breaksOff() {
    return concat(
      of(1, 2),
      throwError(() => new RpcException('No more')),
    );
  }

  @MessagePattern('apologises')
  @UseFilters(Apologises)
  apologises() {
    fail();
  }

  @MessagePattern('unwritable')
  unwritable() {
    return 1n;
  }
}

const cats = () => proxyTo({ queue: unique('cats') });
const INTERNAL = { status: 'error', message: 'Internal server error' };

it.each([
  ['throws', 3, 'exhausted', 'The database is down'],
  ['observable', 3, 'exhausted', 'The database is down'],
  ['filtered', 3, 'exhausted', 'The database is down'],
  ['shared', 3, 'exhausted', 'The database is down'],
  ['permanent', 1, 'permanent', 'No such cat'],
  ['validated', 0, 'invalid', 'Validation failed (numeric string is expected)'],
  ['guarded', 0, 'forbidden', 'Forbidden resource'],
  ['unknown', 0, 'unhandled', 'no handler takes the pattern "unknown"'],
])(
  'parks the event "%s" after %i attempts as %s, with the original error',
  async (pattern, times, reason, cause) => {
    await serve(Cats);
    const broker = await observe();

    await broker.send(unique('cats'), { pattern, data: 'Tom' });

    const parked = await broker.take(unique('cats.dlq'));
    expect(parked.json).toEqual({ pattern, data: 'Tom' });
    expect(parked.headers).toMatchObject({ 'x-warren-reason': reason, 'x-exception-message': cause });
    expect(runs).toBe(times);
  },
);

it('retries a failed event after its delay, and then acks it', async () => {
  const { app } = await serve(Cats, { retry: { delays: [20] } });
  const broker = await observe();

  await broker.send(unique('cats'), { pattern: 'recovers', data: {} });

  await expect.poll(() => runs).toBe(2);
  await app.close();
  expect([await broker.count(unique('cats')), await broker.count(unique('cats.dlq'))]).toEqual([0, 0]);
});

it("gives the caller the result of Nest's exception filters, and never retries a request", async () => {
  const { app } = await serve(Cats);
  const broker = await observe();
  const client = cats();
  const ask = (pattern: string, data: unknown = {}) => lastValueFrom(client.send(pattern, data));

  await expect(ask('refuses', 'Too late')).rejects.toEqual({ status: 'error', message: 'Too late' });
  await expect(ask('refuses', { code: 7 })).rejects.toEqual({ code: 7 });
  await expect(ask('breaks')).rejects.toEqual(INTERNAL);
  await expect(ask('unwritable')).rejects.toEqual(INTERNAL);
  expect(await ask('apologises')).toBe('sorry');

  await app.close();
  expect(runs).toBe(4);
  expect([await broker.count(unique('cats')), await broker.count(unique('cats.dlq'))]).toEqual([0, 0]);
});

it('sends the values of an Observable before its error', async () => {
  await serve(Cats);
  const values: unknown[] = [];

  const replies = cats().send('breaks off', {});

  await expect(lastValueFrom(replies.pipe(tap((value) => values.push(value))))).rejects.toMatchObject({
    message: 'No more',
  });
  expect(values).toEqual([1, 2]);
});

it('answers and parks a request that cannot be decoded', async () => {
  await serve(Cats);
  const broker = await observe();
  await (await broker.channel()).assertQueue(unique('replies'));

  await broker.send(unique('cats'), Buffer.from('{"pattern":'), {
    replyTo: unique('replies'),
    correlationId: '1',
  });

  expect((await broker.take(unique('replies'))).json).toEqual({ err: INTERNAL, isDisposed: true });
  const parked = await broker.take(unique('cats.dlq'));
  expect([parked.text, parked.headers['x-warren-reason']]).toEqual(['{"pattern":', 'undecodable']);
});
