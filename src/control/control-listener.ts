import { randomBytes } from 'node:crypto';
import { hostname } from 'node:os';
import { isDirectReply } from '../message/message.js';
import { controlNames, controlQueueTopology, controlTopology } from '../topology/control-topology.js';
import type { Plan } from '../topology/plan.js';
import type { Delivery, Subscription, Transport } from '../transport/transport.js';
import { backoff, deferred, ignore, sharedAbortController, sleep, unlessAborted } from '../util/async.js';
import { errorMessage, hasCode } from '../util/errors.js';
import { type ControlRequest, decode, encode, MAX_REQUEST_BYTES, requestSchema } from './protocol.js';

export interface ListenerDependencies {
  readonly transport: Transport;
  readonly plan: () => Plan;
  readonly instanceId: string;
  /** Carries out a request, and resolves to what the answer holds besides the instance's identity. */
  readonly handle: (request: ControlRequest) => Promise<object>;
  /** Runs after each subscription, because requests that were sent before it have been missed. */
  readonly onSubscribed?: (signal: AbortSignal) => Promise<void>;
  readonly warn: (reason: string) => void;
}

/** Receives the requests on `<prefix>.control` and answers them. It subscribes again after every outage. */
export class ControlListener {
  private readonly stopping = sharedAbortController();
  private readonly listening = deferred();
  private finished: Promise<void> | undefined;

  constructor(private readonly deps: ListenerDependencies) {}

  /** Resolves once the instance listens. Rejects if the broker refuses that, but keeps trying until `stop`. */
  start(): Promise<void> {
    this.finished ??= this.listenUntilStopped();
    return this.listening.promise;
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    await this.finished;
  }

  private async listenUntilStopped(): Promise<void> {
    const { signal } = this.stopping;
    let lastReason: string | undefined;
    for (let failures = 1; !signal.aborted; failures++) {
      try {
        await this.listen(signal);
        [failures, lastReason] = [1, undefined];
      } catch (error) {
        if (!signal.aborted && !hasCode(error, 'CONNECTION_FAILED')) {
          const reason = errorMessage(error);
          if (reason !== lastReason) this.deps.warn(`The app cannot listen for control messages. ${reason}`);
          lastReason = reason;
          this.listening.reject(error);
        }
      }
      await sleep(this.deps.transport.clock, backoff(failures), signal);
    }
    this.listening.resolve();
  }

  /** Listens until a subscription is lost. */
  private async listen(signal: AbortSignal): Promise<void> {
    const { transport, plan, instanceId, onSubscribed } = this.deps;
    const { settings } = plan();
    const { exchange, instances } = controlNames(settings.prefix);
    // The name is new each time, because the broker keeps the last queue locked until it notices the lost connection.
    const queue = `${exchange}.${instanceId}.${randomBytes(3).toString('hex')}`;
    const topology = [...controlTopology(settings), ...controlQueueTopology(settings.prefix, queue)];
    const counted = deferred();
    const subscriptions: Subscription[] = [];
    const subscribe = async (name: string, onDelivery: (delivery: Delivery) => void): Promise<void> =>
      void subscriptions.push(await transport.consume({ queue: name, prefetch: 100, onDelivery }, signal));
    try {
      await unlessAborted(transport.declare(topology, signal), signal);
      // An instance listens before it is counted, and answers only once it is. So the count and the answers agree.
      await subscribe(queue, (delivery) => {
        delivery.ack();
        counted.promise.then(() => this.answer(delivery)).catch(ignore);
      });
      await subscribe(instances, (delivery) => delivery.ack());
      await onSubscribed?.(signal);
      counted.resolve();
      this.listening.resolve();
      await unlessAborted(Promise.race(subscriptions.map(({ lost }) => lost)), signal);
    } finally {
      await Promise.all(subscriptions.map((subscription) => subscription.close()));
    }
  }

  private async answer(delivery: Delivery): Promise<void> {
    const { transport, plan, instanceId, handle, warn } = this.deps;
    const request = delivery.content.length > MAX_REQUEST_BYTES ? undefined : decode(delivery, requestSchema);
    if (!request)
      return warn('The app ignored a control message that is malformed, or from a newer release.');
    const answer = { ...(await handle(request)), id: instanceId, host: hostname(), pid: process.pid };
    const address = { exchange: '', routingKey: delivery.properties.replyTo ?? '' };
    // A request without an id wants no answer. Any other `replyTo` would let the sender write to a queue as this app.
    if (!isDirectReply(address) || delivery.properties.correlationId === undefined) return;
    const message = { ...encode(answer, delivery.properties.correlationId), ...address, mandatory: false };
    await transport
      .publish({ message, bytes: message.content.length }, { timeout: plan().settings.publish.timeout })
      .catch((error: unknown) => warn(`The app could not answer a control message. ${errorMessage(error)}`));
  }
}
