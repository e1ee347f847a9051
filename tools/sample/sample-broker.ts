import { randomBytes } from 'node:crypto';
import type { DynamicModule } from '@nestjs/common';
import { connect } from 'amqplib';
import { MemoryBroker } from 'nestjs-warren/testing';
import { recordDeclarations } from '../broker/declarations.js';

/** The broker that the demo or the flash sale runs on. */
export interface SampleBroker {
  /** The broker's display name, such as `RabbitMQ 4.2.5`. */
  readonly name: string;
  readonly url: string | undefined;
  /** The Nest modules that connect an app to a MemoryBroker. Empty for a real RabbitMQ. */
  readonly imports: DynamicModule[];
  /** A unique prefix for all exchange and queue names, since the broker may be shared. */
  readonly prefix: string;
  /** Deletes every exchange and queue that was declared with the prefix. */
  cleanUp(): Promise<unknown>;
}

/** Uses the RabbitMQ at RABBITMQ_URL if that is set, and otherwise a real-time MemoryBroker. */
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
