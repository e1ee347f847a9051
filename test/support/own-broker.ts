import { afterAll, beforeAll } from 'vitest';
import { startBroker, type Broker, type BrokerOptions } from '../../tools/broker/launcher.js';

/**
 * An Erlang flag that sets how soon RabbitMQ retries a dead letter that it could not route, as happens to a delayed
 * message that expires while the broker boots. The default is 3 minutes.
 */
export const deadLettersRetryAfter = (delay: number) =>
  `-rabbit dead_letter_worker_publisher_confirm_timeout ${delay}`;

/** Starts a separate broker for one test file. A test may kill or reconfigure it, and must restore it afterwards. */
export function ownBroker(options: () => BrokerOptions | Promise<BrokerOptions>) {
  let broker: Broker | undefined;
  beforeAll(async () => void (broker = await startBroker(await options())), 240_000);
  afterAll(() => broker?.stop());
  return () => broker!;
}
