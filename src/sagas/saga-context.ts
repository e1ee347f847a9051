import type { PoolClient } from 'pg';
import type { RabbitContext } from '../consuming/handlers/rabbit-context.js';
import type { MessageContract } from '../message/contract.js';
import type { ExchangeKey, QueueKey } from '../message/typed-keys.js';
import type { OutboxPublishOptions } from '../outbox/schedules/schedule-input.js';
import type { Duration } from '../util/duration.js';

/** One saga during one step. Everything that is done through it takes effect when the step commits, or not at all. */
export interface SagaContext<State = unknown, Transaction = PoolClient> {
  readonly key: string;
  /** Change it or replace it. It is undefined until the step that starts the saga sets it. */
  state: State;
  /** What was passed to `end`. Undefined while the saga is open. */
  readonly outcome: string | undefined;
  /** The step's open transaction: a `pg` client, or what the module's `transaction` option passes. */
  readonly tx: Transaction;
  /** The message that caused the step. The saga settles it, so this has no `ack` or `retry`. */
  readonly message: Pick<
    RabbitContext,
    'messageId' | 'correlationId' | 'routingKey' | 'headers' | 'attempt' | 'signal'
  >;

  /** Publishes through the outbox. There is nothing to await: an invalid message fails the step when it returns. */
  publish<Payload>(
    contract: MessageContract<Payload, unknown>,
    payload: NoInfer<Payload>,
    options?: OutboxPublishOptions,
  ): void;
  publish(exchange: ExchangeKey, routingKey: string, payload: unknown, options?: OutboxPublishOptions): void;
  /** Like `publish`, but sends directly to one queue. */
  send(queue: QueueKey, payload: unknown, options?: OutboxPublishOptions): void;

  /**
   * Runs the `@OnTimeout` step of this name after a delay or at a time, never earlier. It replaces a timeout of the same
   * name. Throws if there is no such step, if the time is invalid, or if the saga has ended.
   */
  setTimeout(name: string, when: Duration | Date): void;
  /** Cancels the timeout, even if it is already due. Does nothing if it is not set. */
  clearTimeout(name: string): void;
  /** Ends the saga and cancels its timeouts. The default outcome is `ended`. Throws if it has already ended. */
  end(outcome?: string): void;
}
