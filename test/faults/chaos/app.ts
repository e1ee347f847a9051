// A producer or consumer process of the chaos run. It reads the messages to send from stdin, and reports what happens
// to each message on stdout.
import 'reflect-metadata';
import { writeSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  RabbitClient,
  RabbitModule,
  RabbitMonitor,
  RpcHandler,
  Subscribe,
  type RabbitContext,
  type RabbitError,
} from '../../../src/index.js';
import { messageIdOf, QUEUES, type Report, type TestMessage, type Role } from './protocol.js';

const role = process.argv[2] as Role;
const ack = role === 'consumer that acks first' ? 'manual' : 'auto';

// Node makes this socket non-blocking: once it is full, `writeSync` throws and `stdout.write` buffers.
(process.stdout as unknown as { _handle: { setBlocking(on: boolean): void } })._handle.setBlocking(true);

/** Writes synchronously, so that no report is lost when the process is killed with SIGKILL. */
const report = (what: Report) => void writeSync(1, `${JSON.stringify({ ...what, at: Date.now() })}\n`);

async function handle({ id, kind, queue, work }: TestMessage, { attempt, messageId }: RabbitContext) {
  report({ type: 'arrived', id, attempt, queue, messageId });
  await sleep(work);
  const fails = kind === 'failing always' || (kind === 'failing once' && attempt === 1);
  report({ type: fails ? 'failed' : 'handled', id, attempt });
  if (fails) throw new Error('As ordered');
  return id;
}

class Handlers {
  consume(message: TestMessage, ctx: RabbitContext) {
    if (ack === 'manual') ctx.ack();
    return handle(message, ctx);
  }

  answer(message: TestMessage, ctx: RabbitContext) {
    return handle(message, ctx);
  }
}
class AppModule {}

// The decorators are called as functions, because this file is outside the root tsconfig.json that enables them.
for (const queue of QUEUES) Subscribe(queue, { ack })(Handlers.prototype, 'consume', {});
RpcHandler('requests')(Handlers.prototype, 'answer', {});
Module({
  imports: [RabbitModule.forRoot({ config: JSON.parse(process.env.CONFIG!) })],
  providers: role === 'producer' ? [] : [Handlers],
})(AppModule);

async function send(message: TestMessage) {
  const { id, kind, queue, viaExchange, delay, timeout } = message;
  const rabbit = app.get(RabbitClient);
  const exchange = viaExchange ? 'orders' : '';
  const options = { timeout, messageId: messageIdOf(id) };
  if (kind === 'rpc')
    return (await rabbit.request(exchange, queue, message, options)) === id ? 'confirmed' : 'WRONG_ANSWER';
  await rabbit.publish(exchange, queue, message, { ...options, delay });
  return 'confirmed';
}

// Stdin closes when the test process ends, even if it is killed, so this process never outlives the test.
const input = createInterface(process.stdin).on('close', () => process.exit(1));
const app = await NestFactory.createApplicationContext(AppModule, { logger: false, abortOnError: false });
app.enableShutdownHooks(['SIGTERM']);

app.get(RabbitMonitor).events$.subscribe((event) => {
  if (event.type === 'connection.blocked') report({ type: 'blocked' });
  if (event.type !== 'message.retried' && event.type !== 'message.parked')
    console.error(new Date().toISOString(), JSON.stringify(event));
});

input.on('line', (line) => {
  const message: TestMessage = JSON.parse(line);
  report({ type: 'sent', message });
  void send(message)
    .catch((error: RabbitError) => error.code ?? String(error))
    .then((outcome) => report({ type: 'settled', id: message.id, outcome }));
});
report({ type: 'ready' });
