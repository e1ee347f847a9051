import { type QueueConfig, RabbitConsumers, type RabbitEvent, RabbitMonitor } from 'nestjs-warren';
import { expect, onTestFinished } from 'vitest';
import { observe, startApp, startProxy, unique } from '../../support/index.js';

export { fail, range, sorted } from '../../support/values.js';

type AppOptions = NonNullable<Parameters<typeof startApp>[0]>;

/** An app with the queue `jobs`, bound by `#` to the exchange `events`, and what a test needs to watch it. */
export async function startJobs(queue: QueueConfig = {}, { config, ...options }: AppOptions = {}) {
  const jobs = { bindings: [{ exchange: 'events', routingKey: '#' }], ...queue };
  const started = await startApp({
    ...options,
    config: { ...config, exchanges: { events: {} }, queues: { jobs, ...config?.queues } },
  });
  const { app, rabbit, close } = started;
  const broker = await observe();
  const monitor = app.get(RabbitMonitor);
  const events: RabbitEvent[] = [];
  monitor.events$.subscribe((event) => events.push(event));

  return {
    ...started,
    broker,
    consumers: app.get(RabbitConsumers),
    eventsOf: (type: RabbitEvent['type']) => events.filter((event) => event.type === type),
    status: () => monitor.status().consumers.find(({ queue }) => queue === 'jobs'),
    send: (...payloads: unknown[]) => Promise.all(payloads.map((payload) => rabbit.send('jobs', payload))),
    takeParked: () => broker.take(unique('jobs.dlq')),
    /** Closes the app first, so that what it held unacked is counted too. */
    expectLeft: async (left: { queued?: number; parked?: number }) => {
      await close();
      const count = async () => ({
        queued: await broker.count(unique('jobs')),
        parked: await broker.count(unique('jobs.dlq')),
      });
      await expect.poll(count).toEqual({ queued: 0, parked: 0, ...left });
    },
  };
}

/** As `startJobs`, behind a proxy. `reconnect` cuts the connection, and resolves once the consumer is back. */
export async function startJobsBehindProxy(queue: QueueConfig = {}) {
  const proxy = await startProxy();
  const jobs = await startJobs(queue, { config: { connection: { url: proxy.url } } });

  async function reconnect(duringOutage?: () => Promise<unknown>) {
    const starts = jobs.eventsOf('consumer.started').length;
    proxy.refuse();
    proxy.cut();
    await expect.poll(() => jobs.status()?.state).toBe('recovering');
    await duringOutage?.();
    proxy.heal();
    await expect.poll(() => jobs.eventsOf('consumer.started').length).toBeGreaterThan(starts);
  }
  return { ...jobs, proxy, reconnect };
}

/** Holds handlers until it is opened. Create it after the app, so that it opens before the app closes. */
export function latch() {
  let open!: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  onTestFinished(open);
  return { opened, open };
}
