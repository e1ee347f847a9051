// What a user's test looks like. Each installed app compiles it, and runs it under Jest.
import { deepStrictEqual } from 'node:assert';
import { Injectable, Module } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { RabbitClient, RabbitModule, Subscribe } from 'nestjs-warren';
import { MemoryBroker } from 'nestjs-warren/testing';

declare const it: (name: string, test: () => Promise<void>) => void;

@Injectable()
class Mailer {
  attempts = 0;

  @Subscribe('reminders')
  remind() {
    this.attempts += 1;
    throw new Error('The mail server is down');
  }
}

const config = { queues: { reminders: { retry: { delays: ['1m', '1h'] } } } };

@Module({ imports: [RabbitModule.forRoot({ config })], providers: [Mailer] })
class AppModule {}

it('delays, retries and parks on virtual time', async () => {
  const broker = new MemoryBroker();
  const app = await Test.createTestingModule({ imports: [AppModule, broker.asModule()] }).compile();
  await app.init();

  await app.get(RabbitClient).send('reminders', { to: 'ann' }, { delay: '30m', headers: { tags: ['a'] } });
  await broker.advance('31m');
  deepStrictEqual(app.get(Mailer).attempts, 2);
  broker.dropConnections('10m');
  await broker.advance('1h');

  const payloads = (messages: { payload: unknown }[]) => messages.map(({ payload }) => payload);
  deepStrictEqual(app.get(Mailer).attempts, 3);
  deepStrictEqual(payloads(broker.published()), [{ to: 'ann' }]);
  deepStrictEqual(payloads(broker.messages('reminders.dlq')), [{ to: 'ann' }]);
  await app.close();
});
