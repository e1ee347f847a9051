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

/** A running app, with all that shows what it is going through. */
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
    /** Consumes the queue, and gives the list that its payloads are added to. */
    collect: async <Payload = number>(queue: string) => {
      const payloads: Payload[] = [];
      await consumers.subscribe<Payload>(queue, (payload) => void payloads.push(payload));
      return payloads;
    },
  };
}

/** As `watchApp`, connected through a proxy. */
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

/** `confirmed`, or the code of the error. */
export function outcomeOf(call: Promise<unknown>) {
  return call.then(
    () => 'confirmed',
    (error: RabbitError) => error.code,
  );
}

export function numbers(count: number, from = 0) {
  return Array.from({ length: count }, (_, index) => from + index);
}

/** Without the duplicates that "at least once" allows, in the order of first arrival. */
export function distinct<T>(values: Iterable<T>) {
  return [...new Set(values)];
}
