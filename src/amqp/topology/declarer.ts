import type { Channel } from 'amqplib';
import {
  type Declaration,
  existenceCheck,
  type OptionalSteps,
  type Topology,
} from '../../topology/declaration.js';
import { failedDeclaration, unresponsiveQueue } from '../../transport/broker-errors.js';
import { deferred, ignore, sharedAbortController, unlessAborted } from '../../util/async.js';
import { systemClock } from '../../util/clock.js';
import type { RabbitError } from '../../util/errors.js';
import { closeChannel, type Connection } from '../connection/connection.js';
import type { NewQuorumQueues } from './new-quorum-queues.js';

type Step = Exclude<Declaration, OptionalSteps>;

/** Hears that the broker has said nothing of a queue for long. The step goes on waiting. */
export type OnUnresponsive = (error: RabbitError) => void;

/** Hears of each step that the broker has answered, with a yes or a no. */
export type OnAnswer = (step: Declaration) => void;

export interface DeclareHooks {
  readonly onAnswer?: OnAnswer;
  readonly onUnresponsive?: OnUnresponsive;
  /** These steps have succeeded before, so their bindings can wait while the broker is stalled. */
  readonly isRepeat?: boolean;
}

/** A step keeps the turn for this long, and is called silent after that long. */
const LOCK_TIMEOUT = 100;
const UNRESPONSIVE_AFTER = 2000;

/**
 * Declares on one session, a step at a time, on a channel that is opened again after each refusal.
 *
 * A step can hold its channel for a minute: a question about a classic queue whose node is down, or any binding
 * while the cluster's metadata store has no working leader. So a slow step soon lets the next one pass on another
 * channel, and a queue gets one question at a time.
 */
export class Declarer {
  private idleChannel: Channel | undefined;
  private lock: Promise<void> = Promise.resolve();
  /** The last question about each queue, until it is answered. */
  private readonly queueSteps = new Map<string, Promise<void>>();
  /** The silent steps that are about no queue. While there are any, the broker is stalled. */
  private readonly stalledSteps = new Set<Promise<void>>();
  private stall = sharedAbortController();

  constructor(
    private readonly connection: Connection,
    private readonly newQueues: NewQuorumQueues,
  ) {}

  /** Stops at the first step that fails. */
  async declare(topology: Topology, hooks: DeclareHooks = {}): Promise<void> {
    for (const step of topology) {
      if (step.kind === 'optional')
        await this.declare(step.steps, { ...hooks, onUnresponsive: ignore }).catch(ignore);
      else await this.runStep(step, hooks).finally(() => this.connection.alive && hooks.onAnswer?.(step));
    }
  }

  /** Waits for `work`, but only until the broker is stalled. Then it goes on in the background. */
  async unlessStalled(work: Promise<void>): Promise<void> {
    const { signal } = this.stall;
    await unlessAborted(work, signal).catch((error: unknown) => {
      if (error !== signal.reason) throw error;
    });
  }

  private runStep(
    step: Step,
    { onUnresponsive: onUnresponsive = ignore, isRepeat }: DeclareHooks,
  ): Promise<void> {
    const target = step.kind === 'check' ? step.target : step;
    if (target.kind !== 'queue')
      return this.runExchangeOrBindingStep(step, isRepeat === true && step.kind === 'binding');

    const { name } = target;
    const answer = (this.queueSteps.get(name) ?? Promise.resolve())
      .catch(ignore)
      .then(() => this.acquireLock())
      .then((releaseLock) =>
        this.sendWithTimers(step, releaseLock, () => onUnresponsive(unresponsiveQueue(name))),
      );
    this.queueSteps.set(name, answer);
    return answer.finally(() => this.queueSteps.get(name) === answer && this.queueSteps.delete(name));
  }

  private async runExchangeOrBindingStep(step: Step, canWait: boolean): Promise<void> {
    const releaseLock = await this.acquireLock();
    if (canWait && this.stalledSteps.size > 0) {
      // Sent now, it would only tie up one more channel.
      releaseLock();
      await Promise.allSettled(this.stalledSteps);
      return this.runExchangeOrBindingStep(step, canWait);
    }
    const answer: Promise<void> = this.sendWithTimers(step, releaseLock, () => {
      this.stalledSteps.add(answer);
      this.stall.abort();
    }).finally(() => {
      if (this.stalledSteps.delete(answer) && this.stalledSteps.size === 0)
        this.stall = sharedAbortController();
    });
    return answer;
  }

  /** Resolves to the function that passes the turn on. */
  private async acquireLock(): Promise<() => void> {
    const [previous, released] = [this.lock, deferred()];
    this.lock = released.promise;
    await previous;
    return released.resolve;
  }

  private sendWithTimers(step: Step, releaseLock: () => void, onUnresponsive: () => void): Promise<void> {
    const timers: (() => void)[] = [];
    const sent = (): unknown =>
      timers.push(
        systemClock.after(LOCK_TIMEOUT, releaseLock),
        systemClock.after(UNRESPONSIVE_AFTER, onUnresponsive),
      );
    return this.sendTrackingNewQueue(step, sent).finally(() => {
      for (const cancel of timers) cancel();
      releaseLock();
    });
  }

  /** The answer to a declaration does not say whether it made the queue, so a quorum queue is looked for first. */
  private async sendTrackingNewQueue(step: Step, onSent: () => void): Promise<void> {
    if (step.kind !== 'queue' || step.arguments['x-queue-type'] !== 'quorum') return this.send(step, onSent);
    const declare = (): Promise<void> => this.send(step, ignore);
    await this.send(existenceCheck(step), onSent).then(declare, () =>
      this.newQueues.create(step.name, this.connection, declare),
    );
  }

  private async send(step: Step, onSent: () => void): Promise<void> {
    const { connection } = this;
    const wasAlive = connection.alive;
    let channel = this.idleChannel;
    this.idleChannel = undefined;
    try {
      channel ??= await connection.openChannel();
      onSent();
      await sendDeclaration(channel, step);
    } catch (failure) {
      if (channel) void closeChannel(channel);
      // For some declarations, such as an unknown exchange type, the broker closes the whole connection.
      throw failedDeclaration(step, wasAlive && connection.refusal ? connection.closeError : failure);
    }
    this.releaseChannel(channel);
  }

  private releaseChannel(channel: Channel): void {
    if (this.idleChannel) void closeChannel(channel);
    else this.idleChannel = channel;
  }
}

export function sendDeclaration(channel: Channel, step: Step): Promise<unknown> {
  switch (step.kind) {
    case 'exchange':
      return channel.assertExchange(step.name, step.type, step);
    case 'queue':
      return channel.assertQueue(step.name, step);
    case 'check':
      return step.target.kind === 'queue'
        ? channel.checkQueue(step.target.name)
        : channel.checkExchange(step.target.name);
    case 'binding':
      return step.destination.kind === 'queue'
        ? channel.bindQueue(step.destination.name, step.source, step.routingKey, step.arguments)
        : channel.bindExchange(step.destination.name, step.source, step.routingKey, step.arguments);
  }
}
