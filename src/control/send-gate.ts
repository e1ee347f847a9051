import type { HoldState } from '../admin/migration/live-migration.js';
import { Header } from '../message/headers.js';
import type { OutgoingMessage } from '../message/message.js';
import { targetOfLabel } from '../topology/delay-gates.js';
import { isLadderExchange } from '../topology/delay-ladder.js';
import { TARGET_HEADER } from '../topology/delay-ladder-objects.js';
import { migrationNames } from '../topology/migration-names.js';
import { partitionNames, queueOfEntry } from '../topology/partition-names.js';
import type { Plan } from '../topology/plan.js';
import { notSent } from '../transport/broker-errors.js';
import type { CallLimits, PreparedMessage } from '../transport/transport.js';
import { deferred, ignore, onAbort } from '../util/async.js';
import type { Clock } from '../util/clock.js';
import { abortedError, hasCode } from '../util/errors.js';

type Send = (batch: readonly PreparedMessage[]) => Promise<void>;

interface Rule {
  readonly mode: HoldState['sends'];
  /** The exchanges whose messages may reach the queue. */
  readonly exchanges: ReadonlySet<string>;
}

interface WaitingSend {
  readonly batch: readonly PreparedMessage[];
  readonly outcome: Promise<void>;
  start(): void;
  fail(error: Error): void;
}

/** Holds or diverts what the app publishes to a queue that is being migrated. Held messages keep their order. */
export class SendGate {
  private readonly rules = new Map<string, Rule>();
  private readonly waiting = new Set<WaitingSend>();
  private readonly unconfirmed = new Set<Promise<void>>();

  /** `isMigrating` asks the broker, and sets a rule for the queue if so. */
  constructor(
    private readonly plan: () => Plan,
    private readonly clock: Clock,
    private readonly isMigrating: (queue: string) => Promise<boolean>,
  ) {}

  /** Sets or removes a queue's rule. Resolves once the broker has answered every publish that was started before. */
  async set(queue: string, rule: Rule | undefined): Promise<void> {
    const earlier = [...this.unconfirmed];
    if (rule) this.rules.set(queue, rule);
    else this.rules.delete(queue);
    for (const send of this.waiting) if (!this.isHeld(send.batch)) send.start();
    await Promise.allSettled(earlier);
  }

  /** Resolves once the sends that are held now have been made, or have failed. */
  async flushed(): Promise<void> {
    await Promise.allSettled([...this.waiting].map(({ outcome }) => outcome));
  }

  failAll(): void {
    for (const send of this.waiting)
      send.fail(notSent(send.batch[0]!.message, 'the app shut down while its queue was being migrated'));
  }

  /** Publishes one message. If it finds its queue or the holding queue gone during a migration, it is sent again. */
  publish(
    prepared: PreparedMessage,
    limits: CallLimits,
    send: (one: PreparedMessage) => Promise<void>,
  ): Promise<void> {
    const sendOne: Send = (batch) => send(batch[0]!);
    return this.pass([prepared], limits, sendOne).catch(async (error: unknown) => {
      const queue = hasCode(error, 'UNROUTABLE') ? addressedQueue(prepared.message) : undefined;
      if (queue === undefined || !(await this.isMigrating(queue).catch(ignore))) throw error;
      return this.pass([prepared], limits, sendOne);
    });
  }

  /** Calls `send` once no rule holds any of the messages. That wait does not count toward their timeout. */
  pass(batch: readonly PreparedMessage[], { signal }: CallLimits, send: Send): Promise<void> {
    if (this.rules.size === 0) return this.track(send(batch));
    if (!this.isHeld(batch) || signal?.aborted) return this.track(this.route(batch, send));

    const { promise, resolve, reject } = deferred();
    const endWait = this.clock.virtual?.beginWait();
    const leave = (): void => {
      this.waiting.delete(waiting);
      stopListening();
      promise.finally(endWait).catch(ignore);
    };
    const waiting: WaitingSend = {
      batch,
      outcome: promise,
      start: (): void => {
        leave();
        this.track(this.route(batch, send)).then(resolve, reject);
      },
      fail(error: Error): void {
        leave();
        reject(error);
      },
    };
    const stopListening = onAbort(signal, () => waiting.fail(abortedError(signal, false)));
    this.waiting.add(waiting);
    return promise;
  }

  private track(outcome: Promise<void>): Promise<void> {
    const forget = (): void => void this.unconfirmed.delete(outcome);
    this.unconfirmed.add(outcome);
    outcome.then(forget, forget);
    return outcome;
  }

  private isHeld(batch: readonly PreparedMessage[]): boolean {
    for (const [queue, { mode, exchanges }] of this.rules) {
      const reaches = ({ message }: PreparedMessage): boolean =>
        isLadderExchange(message.exchange) || !exchanges.has(message.exchange)
          ? addressedQueue(message) === queue
          : true;
      if (mode === 'hold' && batch.some(reaches)) return true;
    }
    return false;
  }

  private async route(batch: readonly PreparedMessage[], send: Send): Promise<void> {
    const routed = batch.map((prepared) => this.readdress(prepared, true));
    try {
      await send(routed);
    } catch (error) {
      // A command that hung may have gone on and deleted the holding queue. The message was then not delivered.
      const { exchange, routingKey } = routed[0]!.message;
      const isGone =
        hasCode(error, 'UNROUTABLE') || (hasCode(error, 'REFUSED') && error.message.includes('NOT_FOUND'));
      if (!isGone || batch.length > 1 || exchange !== migrationNames(routingKey).out) throw error;
      await send([this.readdress(batch[0]!, false)]);
    }
  }

  /** A send was addressed before it waited, and its queue may have gained or lost its partitions since. */
  private readdress(prepared: PreparedMessage, mayDivert: boolean): PreparedMessage {
    const { message } = prepared;
    const { properties, routingKey: queue } = message;
    // Only the default exchange routes CC and BCC to other queues.
    if (!isSend(message) || (properties.headers.CC ?? properties.headers.BCC) !== undefined) return prepared;
    let exchange = this.plan().routing.queues.get(queue)?.partitions ? partitionNames(queue).entry : '';
    if (mayDivert && this.rules.get(queue)?.mode === 'divert') {
      exchange = migrationNames(queue).out;
      // The properties stay the same object, because an RPC request still changes them as it is written.
      properties.headers = { ...properties.headers, [Header.movedFrom]: '' };
    }
    return exchange === message.exchange ? prepared : { ...prepared, message: { ...message, exchange } };
  }
}

function isSend({ exchange, routingKey }: OutgoingMessage): boolean {
  return exchange === '' || queueOfEntry(exchange) === routingKey;
}

/** The one queue that a message is sent to, at once or after a delay. Undefined if an exchange decides that. */
function addressedQueue(message: OutgoingMessage): string | undefined {
  if (message.exchange === '') return message.routingKey;
  const label = message.properties.headers[TARGET_HEADER];
  if (!isLadderExchange(message.exchange) || typeof label !== 'string') return queueOfEntry(message.exchange);
  const { kind, name } = targetOfLabel(label);
  return kind === 'queue' ? name : undefined;
}
