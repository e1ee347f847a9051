import { Logger } from '@nestjs/common';
import type { RabbitConfig } from 'nestjs-warren';
import { MemoryBroker } from 'nestjs-warren/testing';
import { describe, expect, onTestFinished } from 'vitest';
import type { AmqpTransport } from '../../../src/amqp/amqp-transport.js';
import type { Handler } from '../../../src/consuming/handlers/handler.js';
import { createRuntime } from '../../../src/nest/create-runtime.js';
import type { Runtime } from '../../../src/runtime/runtime.js';
import type { ConsumeRequest, Delivery } from '../../../src/transport/transport.js';
import { captureLogs, eventually, startProxy, testConfig, unique } from '../../support/index.js';

export const never = new AbortController().signal;

/** One broker, of either kind, for the running test. */
export interface TestBroker {
  /** Starts the core of an app. Queues and exchanges are named `unique(key)`. */
  connect(config: RabbitConfig): Promise<Client>;
  /** Lets time pass until `check` stops throwing. */
  until<T>(check: () => T | Promise<T>): Promise<T>;
  now(): number;
  dropConnections(): void;
}

export async function rabbitTestBroker(): Promise<TestBroker> {
  const proxy = await startProxy();
  const stage: TestBroker = {
    connect: (config) => start(stage, { ...config, connection: { url: proxy.url } }),
    until: (check) => eventually(async () => check()),
    now: () => Date.now(),
    dropConnections: proxy.cut,
  };
  return stage;
}

export async function memoryTestBroker(): Promise<TestBroker> {
  const broker = new MemoryBroker();
  const stage: TestBroker = {
    connect: (config) => start(stage, config, broker),
    async until(check) {
      for (const end = broker.now() + 20_000; ; await broker.advance(25)) {
        try {
          await broker.idle();
          return await check();
        } catch (error) {
          if (broker.now() > end) throw error;
        }
      }
    },
    now: () => broker.now(),
    dropConnections: () => broker.dropConnections(),
  };
  return stage;
}

/** Runs the same tests on RabbitMQ and on a MemoryBroker. */
export function onBothBrokers(topic: string, tests: (setStage: () => Promise<TestBroker>) => void) {
  describe(`${topic} on RabbitMQ`, () => tests(rabbitTestBroker));
  describe(`${topic} on MemoryBroker`, () => tests(memoryTestBroker));
}

async function start(stage: TestBroker, config: RabbitConfig, transport?: MemoryBroker) {
  Logger.overrideLogger(captureLogs().logger);
  const events: string[] = [];
  const runtime = createRuntime(
    { config: testConfig(config), transport },
    { onEvent: ({ type }) => events.push(type) },
  );
  onTestFinished(() => runtime.close());
  await runtime.open();
  await runtime.startConsuming();
  return new Client(stage, runtime, events);
}

type Options = Parameters<Runtime['publisher']['publishBatch']>[0][number];

/** Queues and exchanges go by their keys. */
export class Client {
  constructor(
    private readonly stage: TestBroker,
    readonly runtime: Runtime,
    readonly events: string[],
  ) {}

  /** Resolves to `confirmed`, or to the code of the failure. */
  publish(exchange: string, routingKey: string, payload: unknown, options: Partial<Options> = {}) {
    return outcomeOf(this.runtime.publisher.publish(exchange, routingKey, payload, options));
  }

  async send(queue: string, payloads: unknown[], options: Partial<Options> = {}) {
    const outcomes: string[] = [];
    for (const payload of payloads) outcomes.push(await this.publish('', unique(queue), payload, options));
    return outcomes;
  }

  handle(queue: string, run: (payload: any, ctx: any) => unknown, more: Partial<Handler> = {}) {
    return this.runtime.consumers.add(queue, { name: 'handler', options: {}, run, ...more });
  }

  /** Consumes on the transport itself, and settles nothing. */
  async consume(queue: string, request: Partial<ConsumeRequest> = {}) {
    const deliveries: Delivery[] = [];
    const subscription = await this.runtime.transport.consume(
      { queue: unique(queue), prefetch: 1000, onDelivery: (each) => deliveries.push(each), ...request },
      never,
    );
    return {
      ...subscription,
      deliveries,
      /** Waits until exactly `count` have come. */
      got: async (count: number) => {
        await this.stage.until(() => expect(deliveries.length).toBe(count));
        return [...deliveries];
      },
    };
  }

  counts(queue: string) {
    return this.runtime.transport.inspect(unique(queue), never);
  }

  deleteQueue(queue: string) {
    const transport = this.runtime.transport as AmqpTransport;
    return transport.maintenance((_, work) => work(never)).deleteQueue(unique(queue));
  }

  /** Waits until the queue has exactly `count` ready messages. */
  holds(queue: string, count: number) {
    return this.stage.until(async () => expect((await this.counts(queue)).messages, queue).toBe(count));
  }

  /** Waits until the queue has exactly `count` ready messages, and takes them. */
  async take(queue: string, count: number, settle = (delivery: Delivery) => delivery.ack()) {
    await this.holds(queue, count);
    if (count === 0) return [];
    const consumer = await this.consume(queue);
    const deliveries = await consumer.got(count);
    deliveries.forEach(settle);
    await consumer.close();
    return deliveries;
  }
}

export function outcomeOf(call: Promise<unknown>) {
  return call.then(
    () => 'confirmed',
    (error: { code: string }) => error.code,
  );
}

export function payloadOf({ content }: Delivery) {
  return JSON.parse(content.toString());
}

export function payloadsOf(deliveries: Delivery[]) {
  return deliveries.map(payloadOf);
}
