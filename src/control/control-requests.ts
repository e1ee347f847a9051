import type { ConsumerRegistry } from '../consuming/consumer-registry.js';
import { quote } from '../message/message.js';
import type { Plan } from '../topology/plan.js';
import { errorMessage } from '../util/errors.js';
import type { ControlRequest, Instance, InstanceConsumer, InstanceStatus, QueueAnswer } from './protocol.js';

type Answer<T> = Omit<T, keyof Instance>;

export interface RequestDependencies {
  readonly plan: () => Plan;
  readonly consumers: ConsumerRegistry;
  readonly status: () => Omit<Answer<InstanceStatus>, 'consumers'>;
  readonly log: (line: string) => void;
}

/** Carries out a control request in this app, and resolves to its answer. */
export async function handleRequest(deps: RequestDependencies, request: ControlRequest): Promise<object> {
  if (request.command === 'status') return { ...deps.status(), consumers: describeConsumers(deps) };
  return pauseOrResume(deps, request.command, request.queue);
}

function describeConsumers({ plan, consumers }: RequestDependencies): InstanceConsumer[] {
  const handlers = consumers.handlerSummaries();
  return consumers.status().map((status) => ({
    ...status,
    name: plan().settings.queues.find(({ key }) => key === status.queue)!.name,
    handlers: [...new Set(handlers.filter(({ queue }) => queue === status.queue).map(({ name }) => name))],
  }));
}

async function pauseOrResume(
  deps: RequestDependencies,
  command: 'pause' | 'resume',
  name: string,
): Promise<Answer<QueueAnswer>> {
  const key = describeConsumers(deps).find((consumer) => consumer.name === name)?.queue;
  if (key === undefined) return { outcome: 'no-handler' };
  try {
    await deps.consumers[command](key);
    deps.log(`A control message has ${command}d queue ${quote(key)}`);
    return { outcome: 'done' };
  } catch (error) {
    return { outcome: 'failed', reason: errorMessage(error) };
  }
}
