import {
  type QueueConfig,
  type RabbitConfig,
  type RabbitEvent,
  RabbitHealthIndicator,
  type RabbitModuleOptions,
} from 'nestjs-warren';
import { MemoryBroker } from 'nestjs-warren/testing';
import { appOn, payloads } from '../../../support/memory-app.js';

export const never = () => new Promise<never>(() => {});

/** A job such as `a2` is the second of key `a`. */
export const byLetter = { orderBy: (job: string) => job[0] };

/** An app with the queue `jobs`, on virtual time that passes whether or not its handlers return. */
export async function memoryJobs(
  jobs: QueueConfig = {},
  { config, ...options }: RabbitModuleOptions & { config?: RabbitConfig } = {},
  broker = new MemoryBroker({ patience: 1 }),
) {
  const app = await appOn(broker, { ...config, queues: { jobs, ...config?.queues } }, options);
  const events: RabbitEvent[] = [];
  app.monitor.events$.subscribe((event) => events.push(event));
  const advance = (time: Parameters<MemoryBroker['advance']>[0]) =>
    broker.advance(time, { waitForHandlers: false });

  return {
    ...app,
    broker,
    advance,
    health: () => new RabbitHealthIndicator(app.monitor).isHealthy().rabbitmq.status,
    status: () => app.monitor.status().consumers[0]!,
    eventsOf: (type: RabbitEvent['type']) => events.filter((event) => event.type === type),
    warnings: () => events.flatMap((event) => (event.type === 'consumer.warning' ? event.reason : [])),
    parked: () => payloads(broker.messages('jobs.dlq')),
    send: async (...list: unknown[]) => {
      for (const job of list) await app.rabbit.send('jobs', job, { messageId: `id-${String(job)}` });
      await advance(0);
    },
  };
}
