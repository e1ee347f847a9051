import type { ConsumerRegistry } from '../consuming/consumer-registry.js';
import { quote } from '../message/message.js';
import type { Plan } from '../topology/plan.js';
import { errorMessage } from '../util/errors.js';
import type { Instance, InstanceConsumer, QueueAnswer } from './protocol.js';

export function describeConsumers({ settings }: Plan, consumers: ConsumerRegistry): InstanceConsumer[] {
  const handlers = consumers.handlerSummaries();
  return consumers.status().map((status) => ({
    ...status,
    name: settings.queues.find(({ key }) => key === status.queue)!.name,
    handlers: [...new Set(handlers.filter(({ queue }) => queue === status.queue).map(({ name }) => name))],
  }));
}

export async function pauseOrResume(
  plan: Plan,
  consumers: ConsumerRegistry,
  { command, queue }: { readonly command: 'pause' | 'resume'; readonly queue: string },
  log: (line: string) => void,
): Promise<Omit<QueueAnswer, keyof Instance>> {
  const key = describeConsumers(plan, consumers).find(({ name }) => name === queue)?.queue;
  if (key === undefined) return { outcome: 'no-handler' };
  try {
    await consumers[command](key);
    log(`A control message has ${command}d queue ${quote(key)}`);
    return { outcome: 'done' };
  } catch (error) {
    return { outcome: 'failed', reason: errorMessage(error) };
  }
}
