import { randomBytes } from 'node:crypto';
import type { DynamicModule } from '@nestjs/common';
import { connect } from 'amqplib';
import { MemoryBroker } from 'nestjs-warren/testing';
import { recordDeclarations } from '../broker/declarations.js';

/** The broker on which the sample app is shown. */
export interface SampleBroker {
  /** Such as `RabbitMQ 4.2.5`. */
  readonly name: string;
  readonly url: string | undefined;
  /** What puts an app on this broker, when it is not RabbitMQ. */
  readonly imports: DynamicModule[];
  /** To start every name with, since others may use the broker too. */
  readonly prefix: string;
  /** Deletes all that was declared under the prefix. */
  cleanUp(): Promise<unknown>;
}

/** The RabbitMQ at RABBITMQ_URL, or without that a MemoryBroker in real time. */
export async function openSampleBroker(label: string): Promise<SampleBroker> {
  const url = process.env.RABBITMQ_URL;
  const prefix = `${label}-${randomBytes(3).toString('hex')}`;
  if (!url) {
    const imports = [new MemoryBroker({ realTime: true }).asModule()];
    return { name: 'MemoryBroker', url: undefined, imports, prefix, cleanUp: () => Promise.resolve() };
  }

  const declarations = await recordDeclarations(url).catch((error: NodeJS.ErrnoException) => {
    throw new Error(`Cannot connect to the broker at RABBITMQ_URL: ${error.message || error.code}`);
  });
  const connection = await connect(url);
  const { product, version } = connection.connection.serverProperties;
  await connection.close();
  const cleanUp = (): Promise<unknown> => declarations.deleteMarked(prefix);
  return { name: `${product} ${version}`, url, imports: [], prefix, cleanUp };
}
