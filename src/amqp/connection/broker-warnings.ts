import { printable } from '../../message/message.js';
import { closeReasonOf, PRECONDITION_FAILED } from '../../transport/broker-errors.js';
import { ignore } from '../../util/async.js';
import { type Connection, waitBriefly } from './connection.js';

/** Lists the features that will not work with this broker and this heartbeat setting. */
export async function brokerWarnings(connection: Connection, heartbeat: number): Promise<string[]> {
  const warnings: string[] = [];
  if (heartbeat === 0) {
    warnings.push(
      'connection.heartbeat is 0, so a dead connection is detected only by TCP keep-alive, which takes ' +
        'minutes, and health stays up until then. Remove the setting, or set it to 1s or more.',
    );
  }
  if (await lacksAllWithXBindings(connection)) {
    warnings.push(
      `The broker is ${printable(String(connection.server.product))}, which refuses bindings with x-match: ` +
        'all-with-x. Delayed publishes will fail, retries will wait in this process and not in the broker, and a ' +
        'headers binding cannot match on a header that starts with "x-". Use RabbitMQ 3.10 or later for those.',
    );
  }
  return warnings;
}

/** Tries such a binding on unknown brokers. LavinMQ is recognised by name, as the user may lack permission to try. */
async function lacksAllWithXBindings(connection: Connection): Promise<boolean> {
  const { product } = connection.server;
  if (product === 'RabbitMQ') return false;
  if (product === 'LavinMQ') return true;
  let refuses = false;
  const trial = connection.withChannel(async (channel) => {
    const { queue } = await channel.assertQueue('', { exclusive: true, durable: false });
    await channel
      .bindQueue(queue, 'amq.match', '', { 'x-match': 'all-with-x', 'x-warren-trial': queue })
      .catch(
        (failure: unknown) =>
          (refuses = closeReasonOf(failure)?.code === PRECONDITION_FAILED || !!connection.refusal),
      );
    await connection.withChannel((next) => next.deleteQueue(queue)).catch(ignore);
  });
  await waitBriefly(trial);
  return refuses;
}
