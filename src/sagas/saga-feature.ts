import { quote } from '../message/message.js';
import type { ClassHandler } from '../nest/class-handlers.js';
import type { OutboxFeature } from '../outbox/outbox-feature.js';
import { prepareTables } from '../postgres/versioned-tables.js';
import type { Feature } from '../runtime/feature.js';
import type { Runtime } from '../runtime/runtime.js';
import { SAGA_OWNER, sagaTables } from './read/definitions.js';
import { Sagas } from './read/sagas.js';
import { invalidSaga, readDefinition, type SagaDefinition } from './saga-definition.js';
import type { SagaModuleOptions } from './saga-options.js';
import { SagaRunner } from './saga-runner.js';
import { SagaTable } from './saga-table.js';
import { StepTransactions } from './step-transactions.js';
import { TIMEOUT_MESSAGE, TIMEOUT_TYPE, type TimeoutMessage } from './timeouts.js';

const CLEANUP_INTERVAL = 60_000;

/** Prepares the saga tables, turns saga classes into handlers, and deletes ended sagas after `keepEnded`. */
export class SagaFeature implements Feature {
  readonly sagas: Sagas;
  private readonly table: SagaTable;
  private readonly definitions = new Map<string, SagaDefinition>();
  private nextCleanupAt = 0;
  private preparing: Promise<void> | undefined;

  constructor(
    private readonly runtime: Runtime,
    private readonly outbox: OutboxFeature,
    private readonly options: SagaModuleOptions,
  ) {
    const settings = { ...outbox.settings, pool: outbox.pool };
    this.sagas = new Sagas({ ...settings, clock: outbox.databaseClock });
    this.table = new SagaTable(settings, outbox.databaseClock);
    outbox.tasks.add((signal) => this.cleanUp(signal), {
      runsBeforeIdle: () => runtime.transport.clock.now() >= this.nextCleanupAt,
    });
  }

  prepare(): Promise<void> {
    const { settings, schedules } = this.outbox;
    const timeout = this.runtime.plan.settings.connection.connectTimeout;
    return (this.preparing ??= schedules.tables
      .prepare()
      .then(() => prepareTables({ ...settings, ...SAGA_OWNER, timeout }, sagaTables(settings))));
  }

  /** One handler for each contract, and one for all timeouts. */
  handlersOf(saga: SagaDefinition): ClassHandler[] {
    this.checkQueue(saga);
    this.definitions.set(saga.name, saga);
    const { runtime, outbox, table } = this;
    const transactions = new StepTransactions(outbox, runtime.transport.clock, this.options.transaction);
    const runner = new SagaRunner(saga, { runtime, outbox, table, transactions });
    const where = { connection: runtime.name, queue: saga.name };
    const handlers = Array.from(saga.contracts, ([message, steps]): ClassHandler => ({
      ...where,
      methods: Object.values(steps).map(({ method }) => method),
      options: { message, ack: 'auto' },
      call: (instance, payload, ctx) => runner.onMessage(instance, steps, payload, ctx),
    }));
    // A saga without timeouts gets the handler too: another release of it may have set some.
    const methods = saga.timeouts.size > 0 ? [...saga.timeouts.values()] : handlers[0]!.methods;
    return handlers.concat({
      ...where,
      methods,
      messageType: TIMEOUT_TYPE,
      options: { schema: TIMEOUT_MESSAGE },
      call: (instance, payload, ctx) => runner.onTimeout(instance, payload as TimeoutMessage, ctx),
    });
  }

  private checkQueue({ name, className }: SagaDefinition): void {
    const refuse = (problem: string): Error => invalidSaga(className, `its queue ${quote(name)} ${problem}`);
    const other = this.definitions.get(name);
    if (other) throw refuse(`is also that of ${other.className}. Give each saga its own queue`);
    const queue = this.runtime.plan.queues.get(name);
    if (!queue) {
      const connection = quote(this.runtime.name);
      throw refuse(
        `is not in the configuration of the outbox's connection, ${connection}. Add it under queues`,
      );
    }
    if (queue.type === 'stream')
      throw refuse(
        'is a stream, where an early message would block its start. Use a quorum or classic queue',
      );
    if (queue.perInstance || queue.consume.ack === 'none')
      throw refuse(
        `would lose messages and timeouts. Remove ${queue.perInstance ? 'perInstance' : 'ack: none'}`,
      );
  }

  private async cleanUp(signal: AbortSignal): Promise<number> {
    const hasMore = await this.table.deleteExpired(signal);
    const periods = Array.from(this.definitions.values(), ({ keepEnded }) => keepEnded);
    const pause = hasMore ? 0 : Math.min(CLEANUP_INTERVAL, ...periods);
    this.nextCleanupAt = this.runtime.transport.clock.now() + pause;
    return pause;
  }
}

export function sagaHandlers(prototype: object, runtimes: readonly Runtime[]): ClassHandler[] {
  const saga = readDefinition(prototype);
  const found = findFeature(runtimes, SagaFeature);
  if (found) return found.feature.handlersOf(saga);
  throw invalidSaga(saga.className, 'sagas need SagaModule. Import SagaModule.forRoot() beside OutboxModule');
}

export function findFeature<T extends Feature>(
  runtimes: readonly Runtime[],
  type: new (...args: never[]) => T,
): { runtime: Runtime; feature: T } | undefined {
  for (const runtime of runtimes) {
    const feature = runtime.features.find((each) => each instanceof type);
    if (feature) return { runtime, feature: feature as T };
  }
  return undefined;
}
