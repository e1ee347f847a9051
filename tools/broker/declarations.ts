import { connect, type Channel } from 'amqplib';

type Declare = (this: Channel, name: string, ...rest: unknown[]) => Promise<unknown>;

/** The module's temporary queues, which the broker deletes by itself. */
const TEMPORARY = /\.((flush|canary)\.[0-9a-f]+|warren-lock)$/;

export interface Declarations {
  readonly queues: Set<string>;
  readonly exchanges: Set<string>;
  /** Deletes the recorded objects whose names contain `mark`, clears the record, and returns the other names. */
  deleteMarked(mark: string): Promise<string[]>;
}

/**
 * Records every queue and exchange that this process declares from now on, so that a test or the demo can
 * leave a shared broker as it found it. AMQP itself has no way to list them.
 */
export async function recordDeclarations(url: string): Promise<Declarations> {
  const queues = new Set<string>();
  const exchanges = new Set<string>();
  // amqplib exports no Channel class: its prototype is reached through a live channel.
  await withChannel(url, (channel) => {
    const prototype = Object.getPrototypeOf(channel) as Record<'assertQueue' | 'assertExchange', Declare>;
    prototype.assertQueue = recording(prototype.assertQueue, queues);
    prototype.assertExchange = recording(prototype.assertExchange, exchanges);
  });

  async function deleteMarked(mark: string): Promise<string[]> {
    const names = [...queues, ...exchanges];
    const isMarked = (name: string): boolean => name.includes(mark);
    const marked = { queues: [...queues].filter(isMarked), exchanges: [...exchanges].filter(isMarked) };
    queues.clear();
    exchanges.clear();
    if (names.some(isMarked)) {
      await withChannel(url, async (channel) => {
        for (const queue of marked.queues) await channel.deleteQueue(queue);
        for (const exchange of marked.exchanges) await channel.deleteExchange(exchange);
      });
    }
    return names.filter((name) => !isMarked(name));
  }

  return { queues, exchanges, deleteMarked };
}

function recording(declare: Declare, names: Set<string>): Declare {
  return function (name, ...rest) {
    // Skip names that need no cleanup: server-named, reserved (`amq.*`), temporary, or too long to exist.
    if (name && !name.startsWith('amq.') && Buffer.byteLength(name) <= 255 && !TEMPORARY.test(name))
      names.add(name);
    return declare.call(this, name, ...rest);
  };
}

async function withChannel(url: string, use: (channel: Channel) => unknown): Promise<void> {
  const connection = await connect(url, { noDelay: true, timeout: 30_000 });
  try {
    const channel = await connection.createChannel();
    // Channel errors are ignored here, because the call that caused one also rejects with it.
    channel.on('error', () => {});
    await use(channel);
  } finally {
    await connection.close();
  }
}
