import { Header } from '../message/headers.js';
import { type MessageHeaders, PERSISTENT, quote } from '../message/message.js';
import { hasCode } from '../util/errors.js';
import { ignore, sleep, unlessAborted } from '../util/async.js';
import { existenceCheck, checksOnly } from '../topology/declaration.js';
import type { Gate } from '../topology/delay-gates.js';
import { CANARY, CANARY_HEADER, EVERY_INSTANCE, TARGET_HEADER } from '../topology/delay-ladder-objects.js';
import type { Delivery, Subscription } from '../transport/transport.js';
import { type DelayDependencies, isNotFound, shieldAdvice } from './dependencies.js';

const CHECK_INTERVAL = 30_000;
const TICK = 1000;
const STUCK_AFTER = 10_000;

/** How long to wait for a missing canary before sending another. The broker retries a blocked gate within this time. */
const RESEND_AFTER = 400_000;

/** Limits the canary traffic, since an app can send delayed messages to any number of queues. */
const MAX_WATCHED_GATES = 100;

const SENT_HEADER = 'x-warren-delay-sent';

interface WatchedGate {
  readonly gate: Gate;
  readonly since: number;
  checkedAt: number;
  /** Whether the last canary sent through this gate was confirmed but has not come back yet. */
  isAwaited: boolean;
}

/**
 * Detects broker policies that break delays, which AMQP cannot read, by sending canaries: empty test messages that
 * return to this app. A canary through each gate reveals a blocked gate or a replaced routing key. Canaries in the
 * `probe` queue, which nothing consumes, return only if a policy sets `message-ttl` or `overflow`.
 */
export class CanaryMonitor {
  private readonly gates = new Map<string, WatchedGate>();
  private readonly policyProblemExpiry = new Map<string, number>();
  private longestWait = 0;
  private hasPurgedProbe = false;

  constructor(
    private readonly deps: DelayDependencies,
    private readonly instance: string,
    private readonly onKeyReplaced: (gate: Gate) => void,
  ) {}

  /** Adds a gate to monitor. Monitoring starts with the first call, so an app without delays sends no canaries. */
  watch(gate: Gate, longestWait: number): void {
    const isFirst = this.longestWait === 0;
    this.longestWait = Math.max(this.longestWait, longestWait);
    const name = this.deps.plan().ladder.objects.gateName(gate);
    if (this.gates.has(name) || this.gates.size >= MAX_WATCHED_GATES) return;
    this.gates.set(name, { gate, since: this.now(), checkedAt: -Infinity, isAwaited: false });
    if (isFirst) void this.run();
  }

  private async run(): Promise<void> {
    const { transport, plan, stopSignal } = this.deps;
    // Subscribing is retried with backoff, because the first delayed message may not have declared the ladder yet.
    for (let pause = 200; !stopSignal.aborted; pause = Math.min(pause * 2, CHECK_INTERVAL)) {
      await sleep(transport.clock, pause, stopSignal);
      try {
        await this.checkWhileSubscribed(await this.subscribe());
        pause = 100;
      } catch (error) {
        // Give up if access is refused, or objects are missing under `declare: false`: each retry would log a broker
        // error.
        if (hasCode(error, 'ACCESS_REFUSED') || (isNotFound(error) && !plan().settings.declare)) return;
      }
    }
  }

  private async subscribe(): Promise<Subscription> {
    const { transport, plan, stopSignal } = this.deps;
    const { ladder, settings } = plan();
    const shared = [
      existenceCheck({ kind: 'exchange', name: ladder.objects.name('out') }),
      ...ladder.objects.canaryExchange(),
    ];
    const own = ladder.objects.canaryQueue(this.instance);
    await transport.declare([...(settings.declare ? shared : checksOnly(shared)), ...own], stopSignal);
    const onDelivery = (delivery: Delivery): void => this.receive(delivery);
    return transport.consume({ queue: own[0].name, prefetch: 'no-ack', onDelivery }, stopSignal);
  }

  private async checkWhileSubscribed(subscription: Subscription): Promise<void> {
    const { transport, stopSignal } = this.deps;
    const ended = new AbortController();
    void unlessAborted(subscription.lost, stopSignal)
      .catch(ignore)
      .then(() => ended.abort());
    for (let probedAt = -Infinity; !ended.signal.aborted;) {
      for (const [name, watched] of this.gates) await this.checkGate(name, watched).catch(ignore);
      if (this.now() - probedAt >= CHECK_INTERVAL) {
        probedAt = this.now();
        await this.fillProbe().catch(ignore);
      }
      for (const [key, end] of this.policyProblemExpiry) if (end < this.now()) this.deps.setProblem(key);
      await sleep(transport.clock, TICK, ended.signal);
    }
    // Canaries in transit were lost when this app's exclusive canary queue was deleted, so stop waiting for them.
    for (const watched of this.gates.values())
      Object.assign(watched, { checkedAt: -Infinity, isAwaited: false });
    await subscription.close();
  }

  private async checkGate(name: string, watched: WatchedGate): Promise<void> {
    const age = this.now() - watched.checkedAt;
    if (watched.isAwaited && age >= STUCK_AFTER) this.reportStuck(name, watched.gate);
    if (age < (watched.isAwaited ? RESEND_AFTER : CHECK_INTERVAL)) return;
    watched.isAwaited = true;
    try {
      await this.send(name, this.instance);
      watched.checkedAt = this.now();
    } catch (error) {
      watched.isAwaited = false;
      if (!hasCode(error, 'UNROUTABLE')) return void (watched.checkedAt = this.now());
      // A missing gate may be new and not declared yet. After a while it counts as deleted, until a message uses it
      // again.
      if (this.now() - watched.since < CHECK_INTERVAL) return;
      this.gates.delete(name);
      this.deps.setProblem(name);
    }
  }

  /** Sends two canaries to the probe queue. It holds one message, so it rejects the rest unless a policy interferes. */
  private async fillProbe(): Promise<void> {
    const { transport, plan, stopSignal } = this.deps;
    const { ladder, settings } = plan();
    const probe = ladder.objects.probeQueue();
    if (!this.hasPurgedProbe) {
      if (settings.declare) await transport.declare([probe], stopSignal);
      // Purge the probe queue, because a TTL policy affects only messages that arrive after the policy was set.
      await transport.purge(probe.name, stopSignal);
      this.hasPurgedProbe = true;
    }
    for (let count = 0; count < 2; count++) await this.send(probe.name, EVERY_INSTANCE);
  }

  private send(queue: string, receiver: string): Promise<void> {
    const { transport, plan, stopSignal } = this.deps;
    const headers = {
      [TARGET_HEADER]: CANARY,
      [CANARY_HEADER]: receiver,
      [SENT_HEADER]: String(transport.clock.now()),
      [Header.queue]: queue,
    };
    const properties = { headers, deliveryMode: PERSISTENT };
    const message = { exchange: '', routingKey: queue, mandatory: true, content: Buffer.of(), properties };
    return transport.publish(
      { message, bytes: 0 },
      { timeout: plan().settings.publish.timeout, signal: stopSignal },
    );
  }

  private receive({ routingKey, properties: { headers } }: Delivery): void {
    if (headers[CANARY_HEADER] === EVERY_INSTANCE) return this.receiveFromProbe(headers);
    const name = String(headers[Header.queue]);
    const watched = this.gates.get(name);
    if (!watched) return;
    watched.isAwaited = false;
    this.deps.setProblem(name);
    // A replaced routing key does not matter for a queue target, because the ladder routes to it by headers.
    if (watched.gate.target.kind === 'queue') return;
    if (routingKey === name) return this.deps.setProblem('dead-letter-routing-key');
    this.onKeyReplaced(watched.gate);
    const effect =
      `It replaces the routing key of each delayed publish with ${quote(routingKey)}. This app now restores the key, ` +
      'but a message that is due while the app is not running is misrouted';
    this.reportPolicy('dead-letter-routing-key', 'down', effect);
  }

  private receiveFromProbe(headers: MessageHeaders): void {
    if (headers['x-first-death-reason'] === 'maxlen') {
      const effect =
        'With drop-head, the broker moves delayed messages and retries without confirms, and can lose them';
      return this.reportPolicy('overflow', 'down', effect, 0);
    }
    if (headers['x-first-death-reason'] !== 'expired') return;
    const ttl = Math.max(this.deps.transport.clock.now() - Number(headers[SENT_HEADER]), 0) || 0;
    const effect = `Longer waits end early, after about ${Math.ceil(ttl / 1000)} s, and orphaned messages expire`;
    this.reportPolicy('message-ttl', ttl < this.longestWait ? 'down' : 'degraded', effect, ttl);
  }

  /** Reports a harmful policy. `showsAfter` is how long a canary takes to reveal it; without new evidence it clears. */
  private reportPolicy(key: string, state: 'down' | 'degraded', effect: string, showsAfter?: number): void {
    if (showsAfter !== undefined)
      this.policyProblemExpiry.set(key, this.now() + showsAfter + 2 * CHECK_INTERVAL);
    const reason = `A policy sets ${key} on the delay queues. ${effect}. ${shieldAdvice(this.deps)}`;
    this.deps.setProblem(key, { state, reason });
  }

  private reportStuck(name: string, { target }: Gate): void {
    this.deps.setProblem(name, {
      state: 'degraded',
      reason:
        `Delayed messages for ${target.kind} ${quote(target.name)} are held up in queue ${quote(name)}, because a ` +
        'destination queue is full or was unavailable. Make room in it. The broker tries again every 3 minutes.',
    });
  }

  private now(): number {
    return this.deps.transport.clock.monotonic();
  }
}
