import {
  type CanActivate,
  type ExecutionContext,
  type INestApplication,
  Module,
  type ModuleMetadata,
} from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import {
  PermanentError,
  RabbitAdmin,
  RabbitClient,
  type RabbitConfig,
  RabbitConsumers,
  RabbitModule,
} from 'nestjs-warren';
import { RabbitConsoleModule, type RabbitConsoleOptions } from 'nestjs-warren/console';
import { expect, onTestFinished } from 'vitest';
import { z } from 'zod';
import { WRITE_CONTENT_TYPE, WRITES } from '../../../src/console/protocol.js';
import { captureLogs, observe, testConfig, unique } from '../../support/index.js';

export const PLATFORMS = ['express', 'fastify'] as const;

export const signedIn: CanActivate = {
  canActivate(context: ExecutionContext) {
    context.switchToHttp().getRequest().user = { username: 'on-call' };
    return true;
  },
};

export const SHOP: RabbitConfig = {
  exchanges: { shop: { type: 'topic' } },
  queues: {
    orders: { bindings: [{ exchange: 'shop', routingKey: 'order.*' }] },
    audit: { bindings: [{ exchange: 'shop', routingKey: 'order.#' }] },
  },
};

export interface ConsoleAppOptions extends Pick<ModuleMetadata, 'imports' | 'providers'> {
  platform?: (typeof PLATFORMS)[number];
  config?: RabbitConfig;
  console?: Partial<RabbitConsoleOptions>;
  beforeInit?: (app: INestApplication) => unknown;
}

/** Starts an app with a writable console. Its handler of `orders` fails with a payload's `fail`, until `repair`. */
export async function startConsole(options: ConsoleAppOptions = {}) {
  const { platform = 'express', config = SHOP, imports = [], providers } = options;
  @Module({
    imports: [
      RabbitModule.forRoot({ config: testConfig(config) }),
      RabbitConsoleModule.forRoot({ guards: [signedIn], readOnly: false, ...options.console }),
      ...imports,
    ],
    providers,
  })
  class TestModule {}

  const { logs, logger } = captureLogs();
  const adapter =
    platform === 'express' ? new ExpressAdapter() : new FastifyAdapter({ forceCloseConnections: true });
  const app = await NestFactory.create(TestModule, adapter, {
    logger,
    abortOnError: false,
    forceCloseConnections: platform === 'express',
  });
  let closing: Promise<void> | undefined;
  const close = () => (closing ??= app.close());
  onTestFinished(close);
  await options.beforeInit?.(app);
  await app.listen(0, '127.0.0.1');

  const handled: { payload: any; routingKey: string; messageId?: string; text: string }[] = [];
  let isRepaired = false;
  if (config.queues?.orders) {
    const handleOrder = (payload: any, { routingKey, messageId }: any) => {
      if (payload.fail && !isRepaired)
        throw new PermanentError(payload.fail, { cause: new Error('the socket hung up') });
      handled.push({ payload, routingKey, messageId, text: JSON.stringify(payload) });
    };
    await app
      .get(RabbitConsumers)
      .subscribe('orders', handleOrder, { schema: z.looseObject({ total: z.number() }) });
  }

  const origin = await app.getUrl();
  const broker = await observe();
  const rabbit = app.get(RabbitClient);
  const parked = () => broker.count(unique('orders.dlq'));
  return {
    app,
    origin,
    url: `${origin}/rabbit`,
    logs,
    close,
    rabbit,
    broker,
    handled,
    parked,
    admin: app.get(RabbitAdmin),
    repair: () => void (isRepaired = true),
    /** Publishes orders that fail, and waits until they are parked. */
    fail: async (...orders: { payload: object; headers?: Record<string, unknown>; messageId?: string }[]) => {
      const before = await parked();
      for (const { payload, ...rest } of orders) await rabbit.publish('shop', 'order.placed', payload, rest);
      await expect.poll(parked).toBe(before + orders.length);
    },
  };
}

/** Three orders that fail in one way, of two tenants, and one that the schema refuses. */
export const FAILING_ORDERS = [
  ...[101, 102, 103].map((id) => ({
    messageId: `order-${id}`,
    payload: { id, total: 5, fail: `Payment ${id} timed out` },
    headers: {
      tenant: id === 103 ? 'north' : 'south',
      traceparent: `00-${'4bf92f35'.repeat(4)}-00f067aa0ba902b7-01`,
    },
  })),
  { messageId: 'order-104', payload: { id: 104, total: '12,50', card: '4242' } },
];

/** Puts `count` messages straight into the parking queue of `orders`. */
export async function parkMany(broker: Awaited<ReturnType<typeof observe>>, count: number, causes = 1) {
  const channel = await broker.channel();
  for (let id = 0; id < count; id++) {
    const headers = {
      'x-warren-queue': unique('orders'),
      'x-warren-reason': 'exhausted',
      'x-exception-message': `Cause ${'ABC'[id % causes]} for order ${id}`,
    };
    const body = Buffer.from(JSON.stringify({ id, total: 1, note: 'x'.repeat(200) }));
    channel.sendToQueue(unique('orders.dlq'), body, {
      headers,
      messageId: `m${id}`,
      contentType: 'application/json',
    });
    if (id % 1000 === 999) await channel.waitForConfirms();
  }
  await channel.waitForConfirms();
}

/** With `blockOrders`, a replay into this queue sends ten messages, and then waits for room. */
export const SMALL_QUEUE: RabbitConfig = {
  connection: { connectTimeout: '2m' },
  queues: { orders: { maxLength: 10 } },
};

/** Gives the paused queue a consumer that has taken one message and takes no more. */
export async function blockOrders(broker: Awaited<ReturnType<typeof observe>>) {
  const channel = await broker.channel();
  await channel.prefetch(1);
  await broker.send(unique('orders'), {});
  await new Promise((resolve) => void channel.consume(unique('orders'), resolve));
}

/** Sends a call as the page does. */
export function sendCall(
  url: string,
  name: string,
  input: object = {},
  init: { headers?: Record<string, string>; signal?: AbortSignal } = {},
) {
  const target = new URL(url);
  target.searchParams.set('call', name);
  const body = JSON.stringify(input);
  if (WRITES.has(name as never))
    return fetch(target, {
      method: 'POST',
      body,
      ...init,
      headers: { 'content-type': WRITE_CONTENT_TYPE, ...init.headers },
    });
  target.searchParams.set('input', body);
  return fetch(target, init);
}

/** Resolves to a call's status, and its last line: `result` or `error`. */
export async function callConsole(...args: Parameters<typeof sendCall>) {
  const response = await sendCall(...args);
  const text = await response.text();
  return { status: response.status, text, ...JSON.parse(text.trim().split('\n').at(-1)!) };
}
