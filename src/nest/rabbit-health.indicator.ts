import { Inject, Injectable } from '@nestjs/common';
import { quote } from '../message/message.js';
import type { OutboxStatus, RabbitStatus } from '../runtime/events.js';
import { RabbitMonitor } from './rabbit-monitor.js';

type Health = RabbitStatus & { readonly status: 'up' | 'down'; readonly message?: string };

type OutboxHealth = Partial<OutboxStatus> & {
  readonly status: 'up' | 'down';
  readonly message?: string;
  /** What `isHealthy` reports. It does not affect `status`. */
  readonly broker: Pick<Health, 'status' | 'message'>;
};

/** A health indicator for `@nestjs/terminus`: `health.check([() => rabbit.isHealthy()])`. */
@Injectable()
export class RabbitHealthIndicator {
  readonly #monitor: RabbitMonitor;

  /** @internal */
  constructor(@Inject(RabbitMonitor) monitor: RabbitMonitor) {
    this.#monitor = monitor;
  }

  /**
   * Reports `down`, with the cause in `message`, while a connection is lost or blocked, a consumer is not running, or a
   * broker policy breaks delayed delivery. A paused consumer or an open circuit breaker is listed, but counts as `up`.
   */
  isHealthy<Key extends string = 'rabbitmq'>(key: Key = 'rabbitmq' as Key): Record<Key, Health> {
    const { connections, consumers, delays } = this.#monitor.status();
    const problems = [
      ...connections
        .filter(({ state }) => state !== 'up')
        .map((problem) =>
          describe(`The ${problem.role} connection of ${quote(problem.connection)}`, problem),
        ),
      ...consumers
        .filter(({ state }) => state !== 'running' && state !== 'paused')
        .map((problem) =>
          describe(`The consumer of queue ${quote(problem.queue)} on ${quote(problem.connection)}`, problem),
        ),
      ...(delays ?? [])
        .filter(({ state }) => state === 'down')
        .map((problem) => describe(`Delayed delivery on ${quote(problem.connection)}`, problem)),
    ];
    const health =
      problems.length === 0 ? { status: 'up' } : { status: 'down', message: problems.join('; ') };
    const result = { ...health, connections, consumers, ...(delays && { delays }) } as Health;
    return { [key]: result } as Record<Key, Health>;
  }

  /**
   * The readiness check for an app that publishes through the outbox, to use in place of `isHealthy`. It stays `up`
   * during a broker outage, and reports `down` only while the outbox cannot use its database, or if there is no outbox.
   */
  isOutboxHealthy<Key extends string = 'outbox'>(key: Key = 'outbox' as Key): Record<Key, OutboxHealth> {
    const { outbox } = this.#monitor.status();
    const { status, message } = this.isHealthy().rabbitmq;
    const problem = outboxProblem(outbox);
    const health = problem === undefined ? { status: 'up' } : { status: 'down', message: problem };
    const result = { ...health, ...outbox, broker: { status, ...(message && { message }) } } as OutboxHealth;
    return { [key]: result } as Record<Key, OutboxHealth>;
  }
}

function outboxProblem(outbox: OutboxStatus | undefined): string | undefined {
  if (!outbox) return 'This app has no outbox. Import OutboxModule.forRoot, or check isHealthy() instead';
  return outbox.state === 'down' ? `The outbox cannot use its database (${outbox.reason})` : undefined;
}

function describe(subject: string, { state, reason }: { state: string; reason?: string }): string {
  return reason === undefined ? `${subject} is ${state}` : `${subject} is ${state} (${reason})`;
}
