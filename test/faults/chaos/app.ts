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
import { messageIdOf, QUEUES, type Note, type Order, type Role } from './protocol.js';

const role = process.argv[2] as Role;
const ack = role === 'consumer that acks first' ? 'manual' : 'auto';

// Node makes this socket non-blocking: once it is full, `writeSync` throws and `stdout.write` buffers.
(process.stdout as unknown as { _handle: { setBlocking(on: boolean): void } })._handle.setBlocking(true);

/** Writes synchronously, so that no report is lost when the process is killed with SIGKILL. */
const note = (what: Note) => void writeSync(1, `${JSON.stringify({ ...what, at: Date.now() })}\n`);

async function handle({ id, kind, queue, work }: Order, { attempt, messageId }: RabbitContext) {
  note({ type: 'arrived', id, attempt, queue, messageId });
  await sleep(work);
  const fails = kind === 'failing always' || (kind === 'failing once' && attempt === 1);
  note({ type: fails ? 'failed' : 'handled', id, attempt });
  if (fails) throw new Error('As ordered');
  return id;
}

class Handlers {
  consume(order: Order, ctx: RabbitContext) {
    if (ack === 'manual') ctx.ack();
    return handle(order, ctx);
  }

  answer(order: Order, ctx: RabbitContext) {
    return handle(order, ctx);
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

async function send(order: Order) {
  const { id, kind, queue, viaExchange, delay, timeout } = order;
  const rabbit = app.get(RabbitClient);
  const exchange = viaExchange ? 'orders' : '';
  const options = { timeout, messageId: messageIdOf(id) };
  if (kind === 'rpc')
    return (await rabbit.request(exchange, queue, order, options)) === id ? 'confirmed' : 'WRONG_ANSWER';
  await rabbit.publish(exchange, queue, order, { ...options, delay });
  return 'confirmed';
}

// Stdin closes when the test process ends, even if it is killed, so this process never outlives the test.
const orders = createInterface(process.stdin).on('close', () => process.exit(1));
const app = await NestFactory.createApplicationContext(AppModule, { logger: false, abortOnError: false });
app.enableShutdownHooks(['SIGTERM']);

app.get(RabbitMonitor).events$.subscribe((event) => {
  if (event.type === 'connection.blocked') note({ type: 'blocked' });
  if (event.type !== 'message.retried' && event.type !== 'message.parked')
    console.error(new Date().toISOString(), JSON.stringify(event));
});

orders.on('line', (line) => {
  const order: Order = JSON.parse(line);
  note({ type: 'sent', order });
  void send(order)
    .catch((error: RabbitError) => error.code ?? String(error))
    .then((outcome) => note({ type: 'settled', id: order.id, outcome }));
});
note({ type: 'ready' });
