import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { RabbitConsumers } from 'nestjs-warren';
import { expect, it, onTestFinished } from 'vitest';
import { parse } from 'yaml';
import { testPrefix } from '../../support/index.js';
import { manualSection } from '../../support/manual.js';
import { repositoryRoot } from '../../support/processes.js';
import { api, managementUrl, testVhost, upTo } from '../../support/test-vhost.js';
import { Recipe } from './recipes/run-recipe.js';

const [opening] = readFileSync(join(repositoryRoot, 'docs/partitions.md'), 'utf8').split(/^## /m);
const example = new Recipe(opening!);
const section = (heading: string) => new Recipe(manualSection('partitions.md', heading));

it('runs the opening example', async () => {
  const { service, printed } = await example.start();
  await service.payAndShip('42');

  await expect.poll(() => printed).toEqual(['42 order.paid', '42 order.shipped']);
});

it("routes by the Python example's headers, and gives KEDA the depth of all partitions", async () => {
  const { broker, vhost, startApp } = await testVhost(parse(example.block('yaml')));
  const { app, rabbit } = await startApp();
  const python = `${section('The hash and its headers').block('python')}\nimport json; print(json.dumps(partition_headers("42")))`;
  const headers = JSON.parse(execFileSync('python3', ['-c', python], { encoding: 'utf8' }));
  await broker.publish('shop', 'order.paid', 'from Python', { headers });
  await rabbit.publish('shop', 'order.paid', 'from Nest', { partitionKey: 42 });
  expect(await broker.count('orders.warren-partition.3-of-8')).toBe(2);
  const received: unknown[] = [];
  const subscription = await app
    .get(RabbitConsumers)
    .subscribe('orders', (_, ctx) => received.push(ctx.headers));
  await expect.poll(() => received).toMatchObject([headers, headers]);
  await subscription.unsubscribe();

  const user = `keda-${testPrefix()}`;
  await api('PUT', `users/${user}`, { password: 'secret', tags: 'management' });
  onTestFinished(() => api('DELETE', `users/${user}`));
  await api('PUT', `permissions/${vhost}/${user}`, { configure: '', write: '', read: '' });
  const { spec } = parse(section('Scaling with KEDA').block('yml'));
  const { queueName, useRegex, value, ...trigger } = spec.triggers[0].metadata;
  expect(trigger).toMatchObject({ protocol: 'http', mode: 'QueueLength', operation: 'sum' });

  /** The request of KEDA's RabbitMQ scaler, and the autoscaler's formula for an average value. */
  async function scale() {
    const query = `page=1&use_regex=${useRegex}&pagination=false&name=${encodeURIComponent(queueName)}&page_size=100`;
    const authorization = `Basic ${btoa(`${user}:secret`)}`;
    const response = await fetch(`${managementUrl}/api/queues/${vhost}?${query}`, {
      headers: { authorization },
    });
    const { items } = (await response.json()) as { items: { messages: number }[] };
    const depth = items.reduce((sum, { messages }) => sum + messages, 0);
    const replicas = Math.min(Math.max(Math.ceil(depth / value), spec.minReplicaCount), spec.maxReplicaCount);
    return { queues: items.length, depth, replicas };
  }
  const slowly = { timeout: 60_000, interval: 250 };

  await broker.send('orders.dlq', 'parked');
  await Promise.all(upTo(1100).map((partitionKey) => rabbit.send('orders', {}, { partitionKey })));
  await expect.poll(scale, slowly).toEqual({ queues: 9, depth: 1100, replicas: 3 });
  for (const _ of upTo(3)) await (await startApp()).app.get(RabbitConsumers).subscribe('orders', () => {});
  await expect.poll(scale, slowly).toEqual({ queues: 9, depth: 0, replicas: 1 });
}, 180_000);
