import { Inject, Injectable, type OnModuleInit } from '@nestjs/common';
import { RabbitClient, RpcError, RpcHandler } from 'nestjs-warren';
import { describe, expect, it } from 'vitest';
import { observe, unique } from '../../support/index.js';
import { behindProxy, failureOf, numbers, outcomeOf, watchApp } from '../../support/watch-app.js';

@Injectable()
class Doubler {
  readonly asked: number[] = [];
  before: (value: number) => unknown = () => {};

  @RpcHandler('double')
  async double(value: number) {
    this.asked.push(value);
    await this.before(value);
    if (value < 0) throw new RpcError('NEGATIVE', 'Too small');
    return value * 2;
  }
}

const config = { queues: { double: {} } };
const providers = [Doubler];

describe('requests', () => {
  it("gives the caller a handler's error, after one run", async () => {
    const { rabbit, app } = await watchApp(config, { providers });

    await expect(rabbit.request('', 'double', -1)).rejects.toMatchObject({ code: 'NEGATIVE' });

    expect(await rabbit.request('', 'double', 2)).toBe(4);
    expect(app.get(Doubler).asked).toEqual([-1, 2]);
  });

  it('answers each of the calls made during start-up', async () => {
    @Injectable()
    class Early implements OnModuleInit {
      answers: Promise<unknown>[] = [];
      constructor(@Inject(RabbitClient) private readonly rabbit: RabbitClient) {}
      onModuleInit() {
        this.answers = numbers(20).map((value) =>
          this.rabbit.request('', 'double', value, { timeout: '1m' }),
        );
      }
    }

    const { app } = await watchApp(config, { providers: [Doubler, Early] });

    expect(await Promise.all(app.get(Early).answers)).toEqual(numbers(20).map((value) => value * 2));
  });

  it('interrupts the calls that are pending at a cut, and answers those made during the outage', async () => {
    const { rabbit, app, proxy } = await behindProxy({ ...config, rpc: { timeout: '1h' } }, { providers });
    const doubler = app.get(Doubler);
    const finishes: (() => void)[] = [];
    doubler.before = () => new Promise<void>((resolve) => finishes.push(resolve));
    const caught = numbers(5).map((value) => outcomeOf(rabbit.request('', 'double', value)));
    await expect.poll(() => finishes.length).toBe(5);

    doubler.before = () => {};
    proxy.refuse();
    proxy.cut();
    expect(await Promise.all(caught)).toEqual(Array(5).fill('RPC_INTERRUPTED'));
    const later = numbers(5, 100).map((value) => rabbit.request('', 'double', value));
    proxy.heal();
    for (const finish of finishes) finish();

    expect(await Promise.all(later)).toEqual([200, 202, 204, 206, 208]);
  });

  it('drops a late reply', async () => {
    const { rabbit, app } = await watchApp(config, { providers });
    const doubler = app.get(Doubler);
    // With its channel open, the next request is written at once.
    await rabbit.request('', 'double', 0);
    const late = outcomeOf(rabbit.request('', 'double', 1, { timeout: '1s' }));
    doubler.before = () => late;

    expect(await rabbit.request('', 'double', 2, { timeout: '1m' })).toBe(4);
    expect(await late).toBe('RPC_TIMEOUT');
  });

  it('rejects with UNROUTABLE without a queue and RPC_TIMEOUT without a consumer, and never runs an expired request', async () => {
    const { rabbit, app, consumers } = await watchApp(config, { providers });
    await consumers.pause('double');

    expect(await outcomeOf(rabbit.request('', unique('nowhere'), 1))).toBe('UNROUTABLE');
    expect(await outcomeOf(rabbit.request('', 'double', 1, { timeout: 200 }))).toBe('RPC_TIMEOUT');

    await consumers.resume('double');
    expect(await rabbit.request('', 'double', 2)).toBe(4);
    expect(app.get(Doubler).asked).toEqual([2]);
  });

  it('reports an exchange that was deleted while in use', async () => {
    const { rabbit } = await watchApp(
      {
        exchanges: { maths: {} },
        queues: { double: { bindings: [{ exchange: 'maths', routingKey: '#' }] } },
      },
      { providers },
    );
    await rabbit.request('maths', 'any', 1);
    await (await observe()).deleteExchange(unique('maths'));

    expect((await failureOf(rabbit.request('maths', 'any', 2))).message).toContain('no exchange');
    expect(await rabbit.request('', 'double', 3)).toBe(6);
  });
});
