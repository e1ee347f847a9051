import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { Module, type Provider } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import type { Options } from 'amqplib';
import { RabbitClient, RabbitModule, type RabbitConfig } from 'nestjs-warren';
import { inject, onTestFinished } from 'vitest';
import { brokerUrl, observe } from './index.js';
import { warrenScript, workspace } from './cli-workspace.js';

export const managementUrl = inject('managementUrl');

/** The arguments that give a command access to the management API. */
export const managed = ['--management-url', managementUrl];

const admin = new URL(brokerUrl);

export async function api(method: string, path: string, body?: object): Promise<any> {
  const response = await fetch(`${managementUrl}/api/${path}`, {
    method,
    headers: {
      authorization: `Basic ${btoa(decodeURIComponent(`${admin.username}:${admin.password}`))}`,
      'content-type': 'application/json',
    },
    ...(body && { body: JSON.stringify(body) }),
  });
  const text = await response.text();
  if (!response.ok) throw new Error(`${method} ${path}: ${response.status} ${text}`);
  return text && JSON.parse(text);
}

/** Creates an empty vhost for the running test, and a CLI workspace whose rabbit.yaml points to it. */
export async function testVhost(config: RabbitConfig = {}) {
  // The name has characters that must be escaped in a URL.
  const vhostName = `test/${randomBytes(5).toString('hex')} ?#%`;
  const vhost = encodeURIComponent(vhostName);
  await api('PUT', `vhosts/${vhost}`, {});
  onTestFinished(() => api('DELETE', `vhosts/${vhost}`));
  const url = new URL(`/${vhost}`, brokerUrl).href;
  const [space, broker] = await Promise.all([workspace(), observe(url)]);

  const configure = (next: RabbitConfig) =>
    space.write('rabbit.yaml', { ...next, connection: { url, ...next.connection } });
  await configure(config);

  /** The vhost as RabbitMQ exports it. */
  const definitions = () => api('GET', `definitions/${vhost}`);

  return {
    ...space,
    url,
    vhost,
    vhostName,
    broker,
    configure,
    definitions,

    names: async (kind: 'queues' | 'exchanges'): Promise<string[]> => {
      return (await definitions())[kind].map(({ name }: { name: string }) => name).toSorted();
    },

    /** Starts a Nest app on the same file. */
    startApp: async (...providers: Provider[]) => {
      @Module({ imports: [RabbitModule.forRoot({ file: join(space.folder, 'rabbit.yaml') })], providers })
      class App {}

      const app = await NestFactory.createApplicationContext(App, { logger: false, abortOnError: false });
      onTestFinished(() => app.close());
      return { app, rabbit: app.get(RabbitClient) };
    },

    /** Sends `count` messages whose bodies are their numbers, from 0. */
    fill: async (queue: string, count: number, options: (n: number) => Options.Publish = () => ({})) => {
      const channel = await broker.channel();
      for (let n = 0; n < count; n++) {
        channel.sendToQueue(queue, Buffer.from(String(n)), options(n));
        if (n % 1000 === 999) await channel.waitForConfirms();
      }
      await channel.waitForConfirms();
    },

    /** Removes the messages that are ready now, and returns their bodies as numbers. */
    drain: async (queue: string) => {
      const count = await broker.count(queue);
      const channel = await broker.channel();
      const numbers: number[] = [];
      let finish = () => {};
      const all = new Promise<void>((resolve) => (finish = resolve));
      const { consumerTag } = await channel.consume(
        queue,
        (message) => numbers.push(Number(message?.content)) === count && finish(),
        { noAck: true },
      );
      if (count > 0) await all;
      await channel.cancel(consumerTag);
      return numbers;
    },

    /** Runs `warren` on a pseudo-terminal, where both of its streams arrive as `stdout`. */
    onTerminal: (args: string[], env: NodeJS.ProcessEnv = {}) => {
      const pty = 'import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))';
      const command = ['python3', '-c', pty, process.execPath, warrenScript, ...args];
      return space.start(command, { TERM: 'xterm-256color', HOME: process.env.HOME, ...env });
    },
  };
}

export type TestVhost = Awaited<ReturnType<typeof testVhost>>;

export function upTo(count: number) {
  return Array.from({ length: count }, (_, n) => n);
}
