import { BadMessage } from '../consuming/delivery/bad-message.js';
import { NotReadyError } from '../consuming/delivery/not-ready-error.js';
import type { RabbitContext } from '../consuming/handlers/rabbit-context.js';
import { quote } from '../message/message.js';
import { requireMessageId } from '../outbox/inbox.js';
import type { OutboxFeature } from '../outbox/outbox-feature.js';
import type { SqlTransaction } from '../postgres/transactions.js';
import type { SagaEvent } from '../runtime/events.js';
import type { Runtime } from '../runtime/runtime.js';
import { SAGA_FORMAT, type StoredStep } from './read/definitions.js';
import { isStorableText, MAX_KEY_BYTES, textRule } from './read/limits.js';
import { RunningStep } from './running-step.js';
import type { ContractSteps, SagaDefinition } from './saga-definition.js';
import { describeSaga, loadState, storeState } from './saga-state.js';
import type { LockedSaga, SagaTable } from './saga-table.js';
import type { StepTransactions } from './step-transactions.js';
import { type TimeoutMessage, writeTimeouts } from './timeouts.js';

const MAX_LISTED_MESSAGES = 20;

/** PostgreSQL waits this much longer than the queue's `timeout` for a silent step, so that a live app rolls back first. */
const SILENCE_MARGIN = 2000;

interface RunnerDependencies {
  readonly runtime: Runtime;
  readonly outbox: OutboxFeature;
  readonly table: SagaTable;
  readonly transactions: StepTransactions;
}

/** What a message does to a saga. `args` are the method's arguments before the `SagaContext`. */
type Choice = Pick<StoredStep, 'kind' | 'trigger' | 'method'> & { readonly args: readonly unknown[] };

/** Runs the steps of one saga class. */
export class SagaRunner {
  constructor(
    private readonly definition: SagaDefinition,
    private readonly deps: RunnerDependencies,
  ) {}

  async onMessage(
    instance: object,
    steps: ContractSteps,
    payload: unknown,
    ctx: RabbitContext,
  ): Promise<void> {
    const key = this.keyOf(steps, payload, ctx);
    const choice = (kind: Choice['kind'], step?: { method: string }): Choice => ({
      kind: step ? kind : 'ignored',
      trigger: ctx.routingKey,
      method: step?.method,
      args: [payload],
    });
    await this.handle(instance, key, ctx, ({ isNew, outcome }) => {
      if (isNew && steps.StartedBy) return choice('start', steps.StartedBy);
      if (isNew)
        throw this.notReady('saga-not-found', key, 'has not started, or was deleted after keepEnded');
      if (outcome !== undefined) return choice('after-end', steps.AfterEnd);
      if (steps.On ?? steps.StartedBy) return choice('message', steps.On);
      throw this.notReady('unhandled', key, 'is still open, and has only an @AfterEnd step for this message');
    });
  }

  onTimeout(instance: object, { key, name, id }: TimeoutMessage, ctx: RabbitContext): Promise<void> {
    return this.handle(instance, key, ctx, ({ timeouts }) => {
      if (!timeouts.some((timeout) => timeout.id === id && timeout.name === name)) return undefined;
      const method = this.definition.timeouts.get(name);
      if (method) return { kind: 'timeout', trigger: name, method, args: [] };
      throw this.notReady('unhandled', key, `has no @OnTimeout(${quote(name)}) in this release`);
    });
  }

  /** `choose` returns undefined for a timeout that was cancelled or replaced. */
  private async handle(
    instance: object,
    key: string,
    ctx: RabbitContext,
    choose: (saga: LockedSaga) => Choice | undefined,
  ): Promise<void> {
    const { runtime, outbox, table, transactions } = this.deps;
    const { name, version, keepEnded } = this.definition;
    const messageId = requireMessageId(ctx);
    const silenceLimit = runtime.plan.queues.get(name)!.consume.timeout + SILENCE_MARGIN;
    let ignored: SagaEvent['reason'] | undefined;

    await transactions.run(key, ctx, {
      lock: (sql) => table.lock(sql, name, key, silenceLimit),
      run: async (saga, sql, tx) => {
        if (!(await outbox.inboxTable.record(sql, ctx.queue, messageId))) return false;
        if (saga.version > version || saga.format !== SAGA_FORMAT) {
          const problem = `was saved by a newer release (version ${saga.version}; this one has ${version})`;
          throw this.notReady('exhausted', key, problem);
        }
        const choice = choose(saga);
        if (!choice) return false;
        const { args: _, ...chosen } = choice;
        const [saved, effects] = choice.method
          ? await this.runMethod(instance, choice, saga, { sql, tx, ctx })
          : [saga, { published: [], timeoutsSet: [] }];
        await table.save(sql, saved, { ...chosen, messageId, ...effects }, keepEnded);
        if (!choice.method) ignored = saga.outcome === undefined ? 'already-started' : 'ended';
        return true;
      },
    });
    if (ignored) runtime.report({ type: 'saga.ignored', queue: name, key, messageId, reason: ignored });
  }

  /** Calls the step and writes its messages and timeouts. Returns the saga to save, and what the history says of it. */
  private async runMethod(
    instance: object,
    { kind, trigger, method, args }: Choice,
    locked: LockedSaga,
    { sql, tx, ctx }: { sql: SqlTransaction; tx: unknown; ctx: RabbitContext },
  ): Promise<[LockedSaga, Pick<StoredStep, 'published' | 'timeoutsSet' | 'outcome'>]> {
    const { definition } = this;
    const { outbox } = this.deps.outbox;
    const { clock } = this.deps.runtime.transport;
    const startedAt = clock.monotonic();
    const now = (): number => locked.lockedAt + Math.ceil(clock.monotonic() - startedAt);
    const pending = locked.timeouts.filter(({ name }) => kind !== 'timeout' || name !== trigger);
    const saga = { ...locked, timeouts: pending };

    const step = new RunningStep(saga, tx, ctx, { definition, outbox, now });
    step.state = await loadState(definition, saga);
    await Reflect.apply(Reflect.get(instance, method!) as Function, instance, [...args, step]);
    const changes = step.finish();
    ctx.signal.throwIfAborted();

    const state = await storeState(definition, step);
    for (const { statements } of changes.messages)
      for (const statement of await statements) await sql.query(...statement);
    const { partitions } = this.deps.runtime.plan.queues.get(definition.name)!;
    const timeouts = await writeTimeouts(outbox, sql, saga, changes.timeouts, partitions !== undefined);
    return [
      { ...saga, version: definition.version, state, outcome: step.outcome, timeouts },
      {
        published: changes.messages.slice(0, MAX_LISTED_MESSAGES).map(({ routingKey }) => routingKey),
        timeoutsSet: [...changes.timeouts.values()].filter(({ due }) => due).map(({ name }) => name),
        outcome: saga.outcome === undefined ? step.outcome : undefined,
      },
    ];
  }

  /** The saga is locked before a step is chosen, so all steps of a contract must agree on the key. */
  private keyOf(steps: ContractSteps, payload: unknown, ctx: RabbitContext): string {
    const invalid = (problem: string, cause?: unknown): Error =>
      new BadMessage(
        'invalid',
        `The message has no key for ${this.definition.className}: ${problem}`,
        undefined,
        {
          cause,
        },
      );
    const keys = Object.values(steps).map(({ key, method }) => {
      let found: unknown;
      try {
        found = key(payload, ctx);
      } catch (cause) {
        throw invalid(`the key function of ${method} threw`, cause);
      }
      if (isStorableText(found, MAX_KEY_BYTES)) return found;
      throw invalid(`the key function of ${method} must return ${textRule(MAX_KEY_BYTES)}`);
    });
    if (new Set(keys).size > 1) throw invalid("the key functions of its contract's steps disagree");
    return keys[0]!;
  }

  private notReady(reason: NotReadyError['reason'], key: string, problem: string): Error {
    return new NotReadyError(reason, `${describeSaga(this.definition, key)} ${problem}.`);
  }
}
