import type { Channel } from 'amqplib';
import { quote } from '../message/message.js';
import type {
  BindingDeclaration,
  ExchangeDeclaration,
  QueueDeclaration,
  Target,
} from '../topology/declaration.js';
import {
  type CloseReason,
  closeReasonOf,
  failedCall,
  isQueueUnavailable,
  NOT_FOUND,
  PRECONDITION_FAILED,
  RESOURCE_LOCKED,
} from '../transport/broker-errors.js';
import type { Difference, Maintenance, WithTimeout } from '../transport/maintenance.js';
import type { Connection } from './connection/connection.js';
import type { ConnectionWaiter } from './connection/connection-waiter.js';
import { parseArgumentMismatch, withBrokerValue } from '../transport/argument-mismatch.js';
import { sendDeclaration } from './topology/declarer.js';

/** Maintenance calls. Each uses its own channel, because the broker closes the channel to refuse a call. */
export class AmqpMaintenance implements Maintenance {
  constructor(
    private readonly connections: Pick<ConnectionWaiter, 'call'>,
    private readonly withTimeout: WithTimeout,
  ) {}

  /** For a connection that is still being prepared, and so cannot be waited for. */
  static on(connection: Connection, withTimeout: WithTimeout): AmqpMaintenance {
    const call: ConnectionWaiter['call'] = (doing, work) =>
      work(connection).catch((failure: unknown) => Promise.reject(failedCall(doing, failure)));
    return new AmqpMaintenance({ call }, withTimeout);
  }

  async exists(target: Target): Promise<boolean> {
    const doing = `find ${target.kind} ${quote(target.name)}`;
    const check = (channel: Channel): Promise<unknown> => sendDeclaration(channel, { kind: 'check', target });
    const refusal = await this.tryCall(doing, check, [NOT_FOUND, RESOURCE_LOCKED]);
    if (refusal?.code !== NOT_FOUND) return true;
    if (!isQueueUnavailable(refusal)) return false;
    throw failedCall(doing, { code: refusal.code, message: refusal.text });
  }

  /** RabbitMQ reports one mismatched argument at a time, so declare again with its value until none is left. */
  async differences(declaration: ExchangeDeclaration | QueueDeclaration): Promise<Difference[]> {
    const found: Difference[] = [];
    for (let guess: typeof declaration | undefined = declaration; guess;) {
      const asked: typeof declaration = guess;
      const doing = `compare ${asked.kind} ${quote(asked.name)}`;
      const declare = (channel: Channel): Promise<unknown> => sendDeclaration(channel, asked);
      const refusal = await this.tryCall(doing, declare, [PRECONDITION_FAILED, RESOURCE_LOCKED]);
      if (!refusal) break;
      if (refusal.code === RESOURCE_LOCKED) return [{ setting: 'exclusive', wanted: false, found: true }];
      const difference = parseArgumentMismatch(refusal.text, asked);
      if (!difference && found.length === 0)
        throw failedCall(doing, { code: refusal.code, message: refusal.text });
      if (!difference || found.some(({ setting }) => setting === difference.setting)) break;
      found.push(difference);
      guess = withBrokerValue(asked, difference);
    }
    return found;
  }

  async lock(name: string): Promise<boolean> {
    const options = { exclusive: true, durable: false, arguments: { 'x-queue-type': 'classic' } };
    const declare = (channel: Channel): Promise<unknown> => channel.assertQueue(name, options);
    return !(await this.tryCall(`declare queue ${quote(name)}`, declare, [RESOURCE_LOCKED]));
  }

  async unbind({ source, destination, routingKey, arguments: args }: BindingDeclaration): Promise<void> {
    await this.call(
      `unbind ${destination.kind} ${quote(destination.name)} from exchange ${quote(source)}`,
      (channel) =>
        destination.kind === 'queue'
          ? channel.unbindQueue(destination.name, source, routingKey, args)
          : channel.unbindExchange(destination.name, source, routingKey, args),
    );
  }

  async deleteQueue(name: string): Promise<number> {
    return (await this.call(`delete queue ${quote(name)}`, (channel) => channel.deleteQueue(name)))
      .messageCount;
  }

  async deleteExchange(name: string): Promise<void> {
    await this.call(`delete exchange ${quote(name)}`, (channel) => channel.deleteExchange(name));
  }

  /** Resolves to the broker's error if it has one of these reply codes, and to undefined if the call succeeds. */
  private tryCall(
    doing: string,
    work: (channel: Channel) => Promise<unknown>,
    codes: readonly number[],
  ): Promise<CloseReason | undefined> {
    const expected = (failure: unknown): CloseReason => {
      const refusal = closeReasonOf(failure);
      if (refusal && codes.includes(refusal.code)) return refusal;
      throw failure;
    };
    return this.call(doing, (channel) => work(channel).then(() => undefined, expected));
  }

  private call<T>(doing: string, work: (channel: Channel) => Promise<T>): Promise<T> {
    return this.withTimeout(doing, (signal) =>
      this.connections.call(doing, (connection) => connection.withChannel(work), signal),
    );
  }
}
