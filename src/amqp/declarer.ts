import type { Channel } from 'amqplib';
import { systemClock } from '../message/clock.js';
import type { RabbitError } from '../message/errors.js';
import { deferred, ignore } from '../message/waiting.js';
import type { Declaration, OptionalSteps, Topology } from '../topology/declaration.js';
import { failedDeclaration, silentQueue } from './refusals.js';
import { closeChannel, type Session } from './session.js';

type Step = Exclude<Declaration, OptionalSteps>;

/** Hears that the broker has said nothing of a queue for long. The step goes on waiting. */
export type OnSilence = (error: RabbitError) => void;

/** A question about a queue keeps the turn for this long, and is called silent after that long. */
const KEEPS_TURN = 100;
const SILENT_AFTER = 2000;

/**
 * Declares on one session, a step at a time, on a channel that is opened again after each refusal.
 *
 * Asked about a classic queue whose node is down, the broker holds the channel for a minute before it says no.
 * So a question about a queue soon lets the next step pass on another channel, and a queue gets one at a time.
 */
export class Declarer {
  private idle: Channel | undefined;
  private turn: Promise<void> = Promise.resolve();
  /** The last question about each queue, until it is answered. */
  private readonly questions = new Map<string, Promise<void>>();

  constructor(private readonly session: Session) {}

  /** Stops at the first step that fails. */
  async declare(topology: Topology, onSilence: OnSilence = ignore): Promise<void> {
    for (const step of topology) {
      if (step.kind === 'optional') await this.declare(step.steps).catch(ignore);
      else await this.take(step, onSilence);
    }
  }

  private async take(step: Step, onSilence: OnSilence): Promise<void> {
    const target = step.kind === 'check' ? step.target : step;
    if (target.kind !== 'queue') return this.inTurn(() => this.perform(step, ignore));

    const { name } = target;
    const ask = (passTurn: () => void): Promise<void> => {
      const timers: (() => void)[] = [];
      const sent = (): unknown =>
        timers.push(
          systemClock.after(KEEPS_TURN, passTurn),
          systemClock.after(SILENT_AFTER, () => onSilence(silentQueue(name))),
        );
      return this.perform(step, sent).finally(() => timers.forEach((cancel) => cancel()));
    };
    const answer = (this.questions.get(name) ?? Promise.resolve()).catch(ignore).then(() => this.inTurn(ask));
    this.questions.set(name, answer);
    await answer.finally(() => this.questions.get(name) === answer && this.questions.delete(name));
  }

  private inTurn(work: (passTurn: () => void) => Promise<void>): Promise<void> {
    const passed = deferred();
    const result = this.turn.then(() => work(passed.resolve)).finally(passed.resolve);
    this.turn = passed.promise;
    return result;
  }

  private async perform(step: Step, onSent: () => void): Promise<void> {
    const { session } = this;
    const wasAlive = session.alive;
    let channel = this.idle;
    this.idle = undefined;
    try {
      channel ??= await session.openChannel();
      onSent();
      await send(channel, step);
    } catch (failure) {
      if (channel) void closeChannel(channel);
      // For some declarations, such as an unknown exchange type, the broker closes the whole connection.
      throw failedDeclaration(step, wasAlive && session.refusal ? session.endedBy : failure);
    }
    this.keep(channel);
  }

  private keep(channel: Channel): void {
    if (this.idle) void closeChannel(channel);
    else this.idle = channel;
  }
}

export function send(channel: Channel, step: Step): Promise<unknown> {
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
