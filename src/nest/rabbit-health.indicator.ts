import { Inject, Injectable } from '@nestjs/common';
import { quote } from '../message/message.js';
import type { RabbitStatus } from '../runtime/events.js';
import { RabbitMonitor } from './rabbit-monitor.js';

type Health = RabbitStatus & { readonly status: 'up' | 'down'; readonly message?: string };

/** For Terminus: `health.check([() => rabbit.isHealthy()])`. */
@Injectable()
export class RabbitHealthIndicator {
  readonly #monitor: RabbitMonitor;

  /** @internal */
  constructor(@Inject(RabbitMonitor) monitor: RabbitMonitor) {
    this.#monitor = monitor;
  }

  /**
   * Down while a connection is lost or blocked, a consumer is not running, or a policy on the broker harms this app's
   * delays, and `message` names which. A consumer that was paused on purpose, or whose breaker is open, is
   * reported but is not down.
   */
  isHealthy<Key extends string = 'rabbitmq'>(key: Key = 'rabbitmq' as Key): Record<Key, Health> {
    const { connections, consumers, delays } = this.#monitor.status();
    const faults = [
      ...connections
        .filter(({ state }) => state !== 'up')
        .map((fault) => describe(`The ${fault.role} connection of ${quote(fault.connection)}`, fault)),
      ...consumers
        .filter(({ state }) => state !== 'running' && state !== 'paused')
        .map((fault) =>
          describe(`The consumer of queue ${quote(fault.queue)} on ${quote(fault.connection)}`, fault),
        ),
      ...(delays ?? [])
        .filter(({ state }) => state === 'down')
        .map((fault) => describe(`Delayed delivery on ${quote(fault.connection)}`, fault)),
    ];
    const verdict = faults.length === 0 ? { status: 'up' } : { status: 'down', message: faults.join('; ') };
    return { [key]: { ...verdict, connections, consumers, ...(delays && { delays }) } } as Record<
      string,
      unknown
    > as Record<Key, Health>;
  }
}

function describe(subject: string, { state, reason }: { state: string; reason?: string }): string {
  return reason === undefined ? `${subject} is ${state}` : `${subject} is ${state} (${reason})`;
}
