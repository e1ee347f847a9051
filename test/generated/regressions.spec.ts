import { describe, it } from 'vitest';
import { onMemory } from './on-memory.js';
import { onRabbitMq } from './on-rabbitmq.js';
import { regressions } from './regressions.js';
import { run } from './run.js';

describe.for(Object.entries(regressions))('%s', ([, program]) => {
  it('on MemoryBroker', async () => {
    await onMemory((broker) => run(program, broker));
  });

  it('on RabbitMQ', async () => {
    const withBroker = await onRabbitMq();
    await withBroker((broker) => run(program, broker));
  });
});
