import { randomUUID } from 'node:crypto';
import { isDate } from 'node:util/types';
import type { RabbitContext } from '../consuming/handlers/rabbit-context.js';
import { quote } from '../message/message.js';
import type { Outbox } from '../outbox/outbox.js';
import { checkScheduleTime, type OutboxPublishOptions } from '../outbox/schedules/schedule-input.js';
import type { SqlTransaction } from '../postgres/transactions.js';
import { type CallArguments, parseCall } from '../publishing/prepare.js';
import { ignore } from '../util/async.js';
import type { Duration } from '../util/duration.js';
import { PermanentError } from '../util/errors.js';
import { isStorableText, MAX_NAME_BYTES, textRule } from './read/limits.js';
import type { SagaContext } from './saga-context.js';
import type { SagaDefinition } from './saga-definition.js';
import { describeSaga } from './saga-state.js';
import type { LockedSaga } from './saga-table.js';
import type { Timeout } from './timeouts.js';

type Statement = Parameters<SqlTransaction['query']>;

interface StepChanges {
  readonly timeouts: ReadonlyMap<string, Timeout>;
  /** Each message's routing key, and the statements that write it to the outbox. */
  readonly messages: readonly { readonly routingKey: string; readonly statements: Promise<Statement[]> }[];
}

interface StepDependencies {
  readonly definition: SagaDefinition;
  readonly outbox: Outbox;
  /** The database's time, estimated from when the saga was locked. */
  readonly now: () => number;
}

/** The `SagaContext` that a step gets. It only collects the step's changes, which are written when the step returns. */
export class RunningStep implements SagaContext<unknown, unknown> {
  readonly key: string;
  state: unknown;
  readonly #deps: StepDependencies;
  readonly #timeouts: Map<string, Timeout>;
  readonly #messages: StepChanges['messages'][number][] = [];
  #outcome: string | undefined;
  #isFinished = false;

  constructor(
    saga: LockedSaga,
    readonly tx: unknown,
    readonly message: RabbitContext,
    deps: StepDependencies,
  ) {
    this.key = saga.key;
    this.#deps = deps;
    this.#outcome = saga.outcome;
    this.#timeouts = new Map(saga.timeouts.map((timeout) => [timeout.name, timeout]));
  }

  get outcome(): string | undefined {
    return this.#outcome;
  }

  /** The message is encoded now, so later changes to the payload do not affect it. Only its SQL waits. */
  publish(...args: CallArguments<OutboxPublishOptions>): void {
    this.#checkRunning();
    const recorded: Statement[] = [];
    const recorder: SqlTransaction = { query: async (...statement) => void recorded.push(statement) };
    const written = this.#deps.outbox.publish(recorder, ...(args as [string, string, unknown]));
    const statements = written.then(() => recorded);
    statements.catch(ignore);
    this.#messages.push({ routingKey: parseCall(args).routingKey, statements });
  }

  send(queue: string, payload: unknown, options?: OutboxPublishOptions): void {
    this.publish('', queue, payload, options);
  }

  setTimeout(name: string, when: Duration | Date): void {
    this.#checkTimeoutName(name);
    if (this.#outcome !== undefined) throw this.#mistake('has ended, so it cannot set a timeout');
    const now = this.#deps.now();
    const due = checkScheduleTime(isDate(when) ? { deliverAt: when } : { delay: when }, now);
    const dueAt = 'delay' in due ? now + due.delay : due.deliverAt;
    this.#timeouts.set(name, { name, id: randomUUID(), dueAt, due });
  }

  clearTimeout(name: string): void {
    this.#checkRunning();
    // A timeout that an earlier release has set can be cleared although its step is gone.
    if (!this.#timeouts.delete(name)) this.#checkTimeoutName(name);
  }

  end(outcome: string = 'ended'): void {
    this.#checkRunning();
    if (this.#outcome !== undefined) throw this.#mistake(`has already ended as ${quote(this.#outcome)}`);
    if (!isStorableText(outcome, MAX_NAME_BYTES))
      throw this.#mistake(`needs an outcome that is ${textRule(MAX_NAME_BYTES)}`);
    this.#outcome = outcome;
    this.#timeouts.clear();
  }

  finish(): StepChanges {
    this.#isFinished = true;
    return { timeouts: this.#timeouts, messages: this.#messages };
  }

  #checkTimeoutName(name: string): void {
    this.#checkRunning();
    if (this.#deps.definition.timeouts.has(name)) return;
    const quoted = quote(String(name));
    throw this.#mistake(
      `has no step for the timeout ${quoted}. Add @OnTimeout(${quoted}), or correct the name`,
    );
  }

  #checkRunning(): void {
    if (this.#isFinished)
      throw this.#mistake('was used after its step had returned. Await all work in the step');
  }

  /** A retry cannot fix a mistake in the saga's code, so the message is parked at once. */
  #mistake(problem: string): Error {
    return new PermanentError(`${describeSaga(this.#deps.definition, this.key)} ${problem}.`);
  }
}
