import type { Channel } from 'amqplib';
import type { RabbitError } from '../message/errors.js';
import { ignore } from '../message/waiting.js';
import type { Declaration, OptionalSteps, Topology } from '../topology/declaration.js';
import { failedDeclaration } from './refusals.js';
import { closeChannel, type Session } from './session.js';

export interface FailedStep {
  readonly step: Declaration;
  readonly error: RabbitError;
}

/** Declares on one session, a topology at a time, on a channel that is opened again after each refusal. */
export class Declarer {
  private channel: Channel | undefined;
  private turn: Promise<unknown> = Promise.resolve();

  constructor(private readonly session: Session) {}

  /** Stops at the first step that fails. */
  declare(topology: Topology): Promise<void> {
    return this.inTurn(() => this.takeAll(topology));
  }

  /** Goes on after a failure, so that one bad object keeps no other from coming back. */
  declareEach(topology: Topology): Promise<FailedStep[]> {
    return this.inTurn(async () => {
      const failed: FailedStep[] = [];
      for (const step of topology) {
        await this.take(step).catch((error: RabbitError) => failed.push({ step, error }));
        if (!this.session.alive) break;
      }
      return failed;
    });
  }

  private inTurn<T>(work: () => Promise<T>): Promise<T> {
    const result = this.turn.then(work);
    this.turn = result.catch(ignore);
    return result;
  }

  private async takeAll(topology: Topology): Promise<void> {
    for (const step of topology) await this.take(step);
  }

  private async take(step: Declaration): Promise<void> {
    if (step.kind === 'optional') return this.takeAll(step.steps).catch(ignore);
    const { session } = this;
    const wasAlive = session.alive;
    try {
      this.channel ??= await session.openChannel();
      await send(this.channel, step);
    } catch (failure) {
      if (this.channel) void closeChannel(this.channel);
      this.channel = undefined;
      // For some declarations, such as an unknown exchange type, the broker closes the whole connection.
      throw failedDeclaration(step, wasAlive && session.refusal ? session.endedBy : failure);
    }
  }
}

export function send(channel: Channel, step: Exclude<Declaration, OptionalSteps>): Promise<unknown> {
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
