import { Injectable } from '@nestjs/common';
import { type RabbitContext, Subscribe } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { unique } from '../../support/index.js';
import { fail, startJobs } from './jobs-app.js';

it('runs the most specific handler of a queue, over one consumer', async () => {
  const taken: Record<string, string> = {};
  @Injectable()
  class Handlers {
    @Subscribe('jobs')
    rest(key: string) {
      taken[key] = 'rest';
    }
    @Subscribe('jobs', { routingKey: 'order.#' })
    anyOrder(key: string) {
      taken[key] = 'anyOrder';
    }
    @Subscribe('jobs', { routingKey: ['order.*.created', '*.eu.paid'] })
    listed(key: string) {
      taken[key] = 'listed';
    }
    @Subscribe('jobs', { routingKey: 'order.eu.created' })
    exact(key: string) {
      taken[key] = 'exact';
    }
  }
  const { rabbit, broker } = await startJobs({}, { providers: [Handlers] });
  const expected = {
    'order.eu.created': 'exact',
    'order.us.created': 'listed',
    'order.eu.paid': 'anyOrder',
    'invoice.eu.paid': 'listed',
    order: 'anyOrder',
    'user.created': 'rest',
    '': 'rest',
  };

  for (const key of Object.keys(expected)) await rabbit.publish('events', key, key);

  await expect.poll(() => taken).toEqual(expected);
  expect(await broker.consumers(unique('jobs'))).toBe(1);
});

it('fails start-up for two handlers with one pattern, naming both', async () => {
  @Injectable()
  class Handlers {
    @Subscribe('jobs', { routingKey: 'a.*' })
    first() {}
    @Subscribe('jobs', { routingKey: 'a.*' })
    second() {}
  }

  await expect(startJobs({}, { providers: [Handlers] })).rejects.toMatchObject({
    code: 'INVALID_CONFIG',
    message: expect.stringMatching(/Handlers\.second.*Handlers\.first already takes the routing key "a\.\*"/),
  });
});

it('parks a message that no handler takes', async () => {
  const { consumers, rabbit, takeParked, expectLeft } = await startJobs();
  await consumers.subscribe('jobs', fail, { routingKey: 'order.*' });

  await rabbit.publish('events', 'user.created', 'Ada');

  expect((await takeParked()).headers).toMatchObject({
    'x-warren-reason': 'unhandled',
    'x-exception-message': 'no handler takes the routing key "user.created"',
  });
  await expectLeft({});
});

it('sends a retry to the same handler of the queue that failed, and to no other queue', async () => {
  const { consumers, rabbit, broker, expectLeft } = await startJobs(
    { retry: { delays: ['20ms', 0] } },
    { config: { queues: { audit: { bindings: [{ exchange: 'events', routingKey: '#' }] } } } },
  );
  const contexts: RabbitContext[] = [];
  await consumers.subscribe('jobs', (_, ctx) => contexts.push(ctx) < 3 && fail(), { routingKey: 'order.*' });

  const { messageId } = await rabbit.publish('events', 'order.paid', 7, {
    correlationId: 'checkout-1',
    headers: { tenant: 'eu' },
  });

  await expect.poll(() => contexts).toHaveLength(3);
  expect(contexts).toMatchObject(
    [1, 2, 3].map((attempt) => ({
      attempt,
      messageId,
      correlationId: 'checkout-1',
      exchange: unique('events'),
      routingKey: 'order.paid',
      queue: unique('jobs'),
      headers: { tenant: 'eu' },
      content: Buffer.from('7'),
      redelivered: false,
    })),
  );
  await expectLeft({});
  expect(await broker.count(unique('audit'))).toBe(1);
});

it('gives each instance its own copy on a perInstance queue, and drops what fails there', async () => {
  const instances = [await startJobs({ perInstance: true }), await startJobs({ perInstance: true })] as const;
  const [healthy, failing] = instances;
  const seen: unknown[] = [];
  await healthy.consumers.subscribe('jobs', (job) => seen.push(job));
  await failing.consumers.subscribe('jobs', fail);

  const { messageId } = await healthy.rabbit.publish('events', 'cache.cleared', 'prices');

  await expect.poll(() => seen).toEqual(['prices']);
  await expect.poll(() => failing.eventsOf('message.dropped')).toMatchObject([{ messageId, attempts: 1 }]);
  expect(failing.logs.join('\n')).toContain(`Dropped message "${messageId}"`);
  expect(await healthy.broker.queueExists(unique('jobs.dlq'))).toBe(false);
});
