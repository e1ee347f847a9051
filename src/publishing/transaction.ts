import type { MessageContract } from '../message/contract.js';
import type { OutgoingMessage } from '../message/message.js';
import type { ExchangeKey, QueueKey } from '../message/typed-keys.js';
import type { ConnectionEvent } from '../transport/connection-status.js';
import type { PreparedMessage, Transport } from '../transport/transport.js';
import { ignore } from '../util/async.js';
import { RabbitError } from '../util/errors.js';
import type { PendingCallLimiter } from './pending-call-limiter.js';
import { type CallArguments, parseCall, PreparedPublish, type PublisherDependencies } from './prepare.js';
import type { PublishOptions, PublishResult } from './publish-options.js';
import { QuorumTransactionWarning } from './quorum-transaction-warning.js';
import { TransactionDeadline } from './transaction-deadline.js';
import { sendStaged, withStagingMiddleware } from './two-step-middleware.js';

/**
 * Collects messages for one AMQP transaction. The calls need not be awaited: each resolves once its message is staged,
 * and if one fails, the whole transaction is rolled back. The commit uses the shortest `timeout` of the messages, and
 * is aborted when any of their signals fires.
 */
export interface RabbitTransaction {
  publish<Payload>(
    contract: MessageContract<Payload, unknown>,
    payload: NoInfer<Payload>,
    options?: PublishOptions,
  ): Promise<PublishResult>;
  publish(
    exchange: ExchangeKey,
    routingKey: string,
    payload: unknown,
    options?: PublishOptions,
  ): Promise<PublishResult>;
  send(queue: QueueKey, payload: unknown, options?: PublishOptions): Promise<PublishResult>;
}

const ENDED = 'The transaction has ended. Publish only inside the transaction callback, before it returns.';

type Work<T> = (tx: RabbitTransaction) => T | Promise<T>;

/** Runs publish transactions. Nothing is written until the callback has finished, so a rollback needs no broker. */
export class Transactions {
  private readonly quorumWarning: QuorumTransactionWarning;

  constructor(
    private readonly deps: PublisherDependencies,
    private readonly transport: Transport,
    private readonly limiter: PendingCallLimiter,
    report: (event: ConnectionEvent) => void,
  ) {
    this.quorumWarning = new QuorumTransactionWarning(deps.plan, report);
  }

  run<T>(work: Work<T>): Promise<T> {
    try {
      const release = this.limiter.acquire('transaction', 0, 'other');
      return this.stageAndCommit(work).finally(release);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  private async stageAndCommit<T>(work: Work<T>): Promise<T> {
    const batch: PreparedMessage[] = [];
    const messages: OutgoingMessage[] = [];
    const staging: Promise<unknown>[] = [];
    const deadline = new TransactionDeadline(this.deps.clock);
    const stagingDeps = withStagingMiddleware(this.deps);
    const stage = async (args: CallArguments<PublishOptions>): Promise<PublishResult> => {
      const publish = new PreparedPublish(stagingDeps, parseCall(args));
      return publish.send(async (prepared, limits) => {
        batch.push(prepared);
        messages.push(publish.message);
        deadline.add(limits);
        this.quorumWarning.check(publish.message, publish.delay);
      });
    };
    let open = true;

    const add = (...args: CallArguments<PublishOptions>): Promise<PublishResult> => {
      if (!open) return Promise.reject(new RabbitError('NOT_SENT', ENDED));
      const staged = stage(args);
      staged.catch(ignore);
      staging.push(staged);
      return staged;
    };

    try {
      const result = await work({
        publish: add,
        send: (queue, payload, options) => add('', queue, payload, options),
      });
      open = false;
      const limits = await deadline.waitForStaging(Promise.all(staging));
      if (batch.length > 0) await sendStaged(this.deps, messages, () => this.transport.commit(batch, limits));
      return result;
    } finally {
      open = false;
      deadline.close();
    }
  }
}
