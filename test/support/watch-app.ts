import {
  RabbitConsumers,
  RabbitHealthIndicator,
  RabbitMonitor,
  type RabbitConfig,
  type RabbitError,
  type RabbitEvent,
} from 'nestjs-warren';
import { expect } from 'vitest';
import { startApp, startProxy } from './index.js';

type Extras = Omit<NonNullable<Parameters<typeof startApp>[0]>, 'config'>;

/** Starts an app, and gives access to its events, health, logs and consumers. */
export async function watchApp(config: RabbitConfig, extras: Extras = {}) {
  const events: RabbitEvent[] = [];
  const started = await startApp({
    ...extras,
    config,
    beforeInit(app) {
      app.get(RabbitMonitor).events$.subscribe((event) => events.push(event));
      return extras.beforeInit?.(app);
    },
  });
  const { app, rabbit, logs, close } = started;
  const consumers = app.get(RabbitConsumers);
  const health = () => app.get(RabbitHealthIndicator).isHealthy().rabbitmq;
  return {
    app,
    rabbit,
    logs,
    close,
    consumers,
    events,
    health,
    eventsOf: (type: RabbitEvent['type']) => events.filter((event) => event.type === type),
    becomes: (status: 'up' | 'down') => expect.poll(health, { timeout: 60_000 }).toMatchObject({ status }),
    /** Consumes the queue, and returns an array to which each payload is added. */
    collect: async <Payload = number>(queue: string) => {
      const payloads: Payload[] = [];
      await consumers.subscribe<Payload>(queue, (payload) => void payloads.push(payload));
      return payloads;
    },
  };
}

/** Like `watchApp`, with the app connected through a proxy that can inject faults. */
export async function behindProxy(config: RabbitConfig, extras?: Extras) {
  const proxy = await startProxy();
  const connection = { url: proxy.url, ...config.connection };
  return { proxy, ...(await watchApp({ ...config, connection }, extras)) };
}

/** The error of a call that must fail. */
export function failureOf(call: Promise<unknown>) {
  return call.then(
    () => expect.unreachable('The call succeeded'),
    (error: RabbitError) => error,
  );
}

/** Resolves to `confirmed` if the call succeeds, and otherwise to its error code. */
export function outcomeOf(call: Promise<unknown>) {
  return call.then(
    () => 'confirmed',
    (error: RabbitError) => error.code,
  );
}

export function numbers(count: number, from = 0) {
  return Array.from({ length: count }, (_, index) => from + index);
}

/** Removes the duplicates that at-least-once delivery allows, and keeps the order of first arrival. */
export function distinct<T>(values: Iterable<T>) {
  return [...new Set(values)];
}
