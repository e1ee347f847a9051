import { Injectable, Logger } from '@nestjs/common';
import { Subscribe } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { declared, observe, startApp, unique } from '../../support/index.js';

@Injectable()
class Greeter {
  @Subscribe('names')
  greet(name: string) {
    Logger.log(`Hello, ${name}`, 'Greeter');
  }
}

it("boots an app under the test's own names, and captures its log", async () => {
  const { logs } = await startApp({ config: { queues: { names: {} } }, providers: [Greeter] });
  const broker = await observe();

  await broker.send(unique('names'), 'Ada');

  await expect.poll(() => logs).toContain('log: Hello, Ada Greeter');
  expect(declared().queues).toEqual(expect.arrayContaining([unique('names'), unique('names.dlq')]));
});
