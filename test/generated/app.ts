import {
  type RabbitContext,
  type RabbitEvent,
  RabbitHealthIndicator,
  type RabbitMonitor,
} from 'nestjs-warren';
import type { Configuration } from '../../src/config/configuration.js';
import { ignore, sleep } from '../../src/util/async.js';
import { exceptionToRpcError } from '../../src/nest/exception-to-rpc-error.js';
import { Runtime } from '../../src/runtime/runtime.js';
import type { Broker } from './broker.js';
import { HANDLER_TIMEOUT, handlerOptionsOf, type NamedQueue } from './config.js';
import type { Entry, Ledger } from './ledger.js';
import type { Behaviour } from './program.js';

/** One app instance: the module's runtime without Nest, with handlers that behave as each publish step specifies. */
export class App {
  readonly runtime: Runtime;
  /** The handler calls that will never end, each with its messages. */
  readonly hung: Entry[][] = [];
  /** The queues whose consumer has lost its connection or its channel, and has not started again. */
  readonly interrupted = new Set<string>();

  constructor(
    private readonly broker: Broker,
    configuration: Configuration,
    private readonly queues: readonly NamedQueue[],
    private readonly ledger: Ledger,
  ) {
    this.runtime = new Runtime({
      name: 'default',
      configuration,
      createTransport: (options) => broker.connect(options, () => this.runtime),
      middleware: { events: [(event) => this.note(event)] },
      translateError: exceptionToRpcError,
      log: process.env.TEST_LOGS ? console : { log: ignore, warn: ignore, error: ignore },
    });
    for (const queue of queues) {
      const run = (_: unknown, ctx: RabbitContext | RabbitContext[]) => this.handle(queue, [ctx].flat());
      this.runtime.consumers.register(queue.name, { name: 'handler', options: handlerOptionsOf(queue), run });
    }
  }

  async start() {
    await this.runtime.open();
    await this.runtime.startConsuming();
  }

  health() {
    const monitor = { status: () => this.runtime.status() } as RabbitMonitor;
    return new RabbitHealthIndicator(monitor).isHealthy().rabbitmq;
  }

  consumer(queue: string) {
    return this.runtime.consumers.status().find((each) => each.queue === queue)!;
  }

  /** A batch handler is all or nothing: its unsettled messages count as handled only if it runs to the end. */
  private async handle(queue: NamedQueue, contexts: RabbitContext[]) {
    const entries = contexts.map(({ messageId }) => this.ledger.get(queue.name, messageId));
    for (const [index, entry] of entries.entries()) {
      entry.times.started ??= this.ledger.tick();
      if (queue.partitions && 'x-warren-queue' in contexts[index]!.headers) entry.replayed = true;
    }
    const behaviours = entries.map((entry) => this.nextBehaviour(entry));
    const unsettled = contexts.filter((ctx, index) => !settle(ctx, behaviours[index]!));

    if (behaviours.includes('hang')) {
      this.hung.push(entries);
      await new Promise(ignore);
    }
    if (behaviours.includes('timeout')) {
      const { signal } = contexts[behaviours.indexOf('timeout')]!;
      await sleep(this.broker.clock, 2 * HANDLER_TIMEOUT, signal);
      throw new Error('timed out');
    }
    if (behaviours.includes('slow')) await sleep(this.broker.clock, HANDLER_TIMEOUT / 4);
    if (behaviours.includes('throw')) throw new Error('failed');

    for (const ctx of unsettled) {
      const entry = this.ledger.get(queue.name, ctx.messageId);
      entry.handled = true;
      entry.times.handled ??= this.ledger.tick();
      if (queue.manualAck) ctx.ack();
    }
  }

  private nextBehaviour({ step, runs }: Entry) {
    const behaviour = step.first?.[runs.length] ?? step.always ?? 'succeed';
    runs.push(behaviour);
    this.ledger.exercised.add(behaviour);
    return behaviour;
  }

  private note(event: RabbitEvent) {
    if (process.env.TEST_LOGS)
      console.log(this.broker.clock.now() % 1e6, event.type, 'queue' in event ? event.queue : '');
    this.ledger.exercised.add(event.type);
    if ('messageId' in event && 'queue' in event && event.type !== 'message.retried')
      this.ledger.get(event.queue, event.messageId).reported = true;

    if (event.type === 'connection.down') for (const { name } of this.queues) this.interrupted.add(name);
    if (event.type === 'consumer.lost') this.interrupted.add(event.queue);
    if (event.type === 'consumer.started' && this.interrupted.delete(event.queue))
      for (const entry of this.ledger.of(event.queue)) entry.lostConsumers = true;
  }
}

function settle(ctx: RabbitContext, behaviour: Behaviour) {
  if (behaviour !== 'reject' && behaviour !== 'park' && behaviour !== 'requeue') return false;
  ctx[behaviour]();
  return true;
}
