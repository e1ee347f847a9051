import { Controller, Get, HttpException, NotFoundException, Param, Res } from '@nestjs/common';
import {
  RabbitClient,
  RabbitError,
  type RabbitErrorCode,
  RabbitExceptionFilter,
  RpcError,
  RpcHandler,
  Subscribe,
} from 'nestjs-warren';
import { expect, it } from 'vitest';
import { z } from 'zod';
import { observe, startApp, unique } from '../../support/index.js';

const THROWN = {
  notFound: new NotFoundException('No such coupon'),
  text: new HttpException('Slow down', 429),
  object: new HttpException({ reason: 'mine' }, 499),
  serverError: new HttpException('secret', 503),
  earlierRelease: new RpcError('GONE', 'Gone', { statusCode: 410, message: 'Too late' }),
  ownCode: new RpcError('NOT_FOUND', 'secret', { id: 'secret' }),
  plain: new Error('secret'),
};

@Controller()
class Gateway {
  constructor(private readonly rabbit: RabbitClient) {}

  @Get('ask/:queue/:name')
  ask(@Param('queue') queue: string, @Param('name') name: string) {
    return this.rabbit.request('', queue, name === 'invalid' ? 7 : name);
  }

  @Get('throw/:code')
  throw(@Param('code') code: RabbitErrorCode) {
    throw new RabbitError(code, 'secret');
  }

  @Get('begun')
  begun(@Res() response) {
    response.write('part');
    throw new RabbitError('NOT_SENT', 'secret');
  }

  @RpcHandler('server', { schema: z.string() })
  serve(name: string) {
    throw THROWN[name];
  }

  @RpcHandler('proxy')
  forward(name: string) {
    return this.rabbit.request('', 'server', name);
  }

  @Subscribe('jobs')
  job() {
    throw new RabbitError('NOT_SENT', 'The job failed');
  }
}

async function start() {
  const started = await startApp({
    config: { queues: { server: {}, proxy: {}, jobs: { retry: false } } },
    controllers: [Gateway],
    globalEnhancers: ['filters'],
    beforeInit: (app) => app.useGlobalFilters(new RabbitExceptionFilter()),
  });
  await started.app.listen(0, '127.0.0.1');
  const url = await started.app.getUrl();
  async function get(path: string) {
    const response = await fetch(`${url}/${path}`);
    expect(response.headers.get('content-type') ?? 'json').toContain('json');
    return [response.status, await response.json()];
  }
  return { ...started, get, url };
}

const only = (statusCode: number, message: string) => [statusCode, { statusCode, message }];

it('keeps the status of a remote HttpException, also through a second service', async () => {
  const { get } = await start();

  const notFound = [404, { statusCode: 404, error: 'Not Found', message: 'No such coupon' }];
  expect(await get('ask/server/notFound')).toEqual(notFound);
  expect(await get('ask/server/text')).toEqual(only(429, 'Slow down'));
  expect(await get('ask/proxy/object')).toEqual([499, { reason: 'mine' }]);
  expect(await get('ask/server/serverError')).toEqual(only(503, 'Service Unavailable'));
  expect(await get('ask/server/earlierRelease')).toEqual(only(410, 'Too late'));
});

it('answers any other failure with 502, 503 or 504, and puts its text only in the log', async () => {
  const { get, logs } = await start();

  expect(await get('throw/RPC_TIMEOUT')).toEqual(only(504, 'Gateway Timeout'));
  for (const path of [`ask/${unique('missing')}/any`, 'throw/NOT_SENT'])
    expect(await get(path), path).toEqual(only(503, 'Service Unavailable'));
  for (const path of ['ask/server/ownCode', 'ask/server/plain', 'ask/server/invalid', 'throw/UNCONFIRMED'])
    expect(await get(path), path).toEqual(only(502, 'Bad Gateway'));

  expect(logs).toContainEqual(expect.stringContaining('Answered 503 because of NOT_SENT: secret'));
});

it('breaks off a response that has begun', async () => {
  const { url } = await start();

  await expect(fetch(`${url}/begun`).then((response) => response.text())).rejects.toThrow(TypeError);
});

it("leaves a message handler's error as it is", async () => {
  const { rabbit } = await start();

  await rabbit.send('jobs', {});

  const parked = await (await observe()).take(`${unique('jobs')}.dlq`);
  expect(parked.properties.headers).toMatchObject({ 'x-exception-message': 'The job failed' });
});
