import { hasCode, type RabbitError } from '../util/errors.js';
import { Header, withoutDeliveryHistory } from '../message/headers.js';
import { type Address, describeAddress, type OutgoingMessage, quote } from '../message/message.js';
import { backoff, deferred, ignore, sleep, unlessAborted } from '../util/async.js';
import type { LazyTopology } from '../topology/declaration.js';
import type { Gate } from '../topology/delay-gates.js';
import { TARGET_HEADER } from '../topology/delay-ladder-objects.js';
import { isAccessRefusal } from '../transport/broker-errors.js';
import type { Delivery, Subscription } from '../transport/transport.js';
import { type DelayDependencies, isNotFound, waitAtMost } from './dependencies.js';

const PREFETCH = 200;

/** Shutdown waits this long for the confirms of messages that are being relayed. */
const DRAIN_TIMEOUT = 1000;

/**
 * Consumes due messages from a gate queue and publishes them to their target exchange. Unlike dead-lettering, a publish
 * detects unroutable messages, is not blocked by one full queue, and controls the routing key. If the publish fails,
 * the message is rejected and the broker dead-letters it to the target, as it does when no app is running.
 */
export class GateRelay {
  /** Set when the broker user may not write to the target exchange. Relaying stops: each attempt closes a channel. */
  accessError: RabbitError | undefined;
  private readonly accessRefused = deferred();
  private readonly inFlight = new Set<Promise<void>>();

  constructor(
    private readonly deps: DelayDependencies,
    private readonly gate: Gate,
  ) {}

  subscribe(): Promise<Subscription> {
    const { transport, plan, stopSignal } = this.deps;
    const onDelivery = (delivery: Delivery): void => {
      const relayed: Promise<void> = this.relay(delivery)
        .then(
          () => delivery.ack(),
          () => delivery.reject(),
        )
        .finally(() => this.inFlight.delete(relayed));
      this.inFlight.add(relayed);
    };
    const queue = plan().ladder.objects.gateName(this.gate);
    return transport.consume({ queue, prefetch: PREFETCH, onDelivery }, stopSignal);
  }

  /** Resubscribes whenever the consumer is lost, until the app stops, the gate is deleted or access is refused. */
  async keepSubscribed(first: Subscription): Promise<void> {
    const { transport, stopSignal } = this.deps;
    await this.consumeUntilLost(first);
    for (let failures = 0; !stopSignal.aborted && !this.accessError;) {
      await sleep(transport.clock, backoff(++failures), stopSignal);
      try {
        if (!stopSignal.aborted) await this.consumeUntilLost(await this.subscribe());
        failures = 0;
      } catch (error) {
        if (isNotFound(error) || hasCode(error, 'ACCESS_REFUSED')) return;
      }
    }
  }

  private async consumeUntilLost(subscription: Subscription): Promise<void> {
    const { transport, stopSignal } = this.deps;
    const ended = Promise.race([subscription.lost, this.accessRefused.promise]);
    await unlessAborted(ended, stopSignal).catch(ignore);
    if (stopSignal.aborted || this.accessError) {
      const drained = subscription.cancel().then(() => Promise.all(this.inFlight));
      await waitAtMost(transport.clock, DRAIN_TIMEOUT, drained);
    }
    await subscription.close();
  }

  private async relay({ content, properties, encodedProperties }: Delivery): Promise<void> {
    const { label, target, kind } = this.gate;
    const { [TARGET_HEADER]: targetHeader, [Header.originalRoutingKey]: routingKey } = properties.headers;
    if (targetHeader !== label || typeof routingKey !== 'string')
      throw new Error('The message belongs to another gate');
    const headers = { ...withoutDeliveryHistory(properties.headers), [TARGET_HEADER]: label };
    const message: OutgoingMessage = {
      exchange: target.name,
      routingKey,
      mandatory: kind === 'unmatched',
      content,
      encodedProperties,
      properties: { ...properties, headers },
    };
    try {
      await this.publish(message);
    } catch (error) {
      if (hasCode(error, 'UNROUTABLE')) return this.storeUnroutable(message);
      if (isAccessRefusal(error, message)) {
        this.accessError = error;
        this.accessRefused.resolve();
      }
      throw error;
    }
  }

  private async storeUnroutable(message: OutgoingMessage): Promise<void> {
    const { ladder } = this.deps.plan();
    const queue = ladder.objects.undeliveredQueue('unroutable');
    const { CC, ...headers } = message.properties.headers;
    const properties = { ...message.properties, headers: { ...headers, ...(!!CC && { [Header.cc]: CC }) } };
    const needs = [ladder.lazyTopology(queue.name, () => [queue])];
    await this.publish({ ...message, exchange: '', routingKey: queue.name, properties }, needs).then(
      () => this.warnUnroutable(message, `is kept in queue ${quote(queue.name)}`),
      (error: unknown) => {
        this.warnUnroutable(message, `is dropped, since queue ${quote(queue.name)} did not accept it`);
        throw error;
      },
    );
  }

  private warnUnroutable(address: Address, outcome: string): void {
    this.deps.warn(
      `A delayed message to ${describeAddress(address)} matched no binding when it was due, and ${outcome}. ` +
        'Add a binding, or pass mandatory: false.',
    );
  }

  private publish(message: OutgoingMessage, needs?: readonly LazyTopology[]): Promise<void> {
    const { transport, plan } = this.deps;
    const { timeout } = plan().settings.publish;
    return transport.publish({ message, bytes: message.content.length, needs }, { timeout });
  }
}
