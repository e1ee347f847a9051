import { afterAll, beforeAll } from 'vitest';
import { startBroker, type Broker, type BrokerOptions } from '../../tools/broker/launcher.js';

/** A message that falls due while the broker boots may find no route yet. By default, the next try is minutes later. */
export const deadLettersRetryAfter = (delay: number) =>
  `-rabbit dead_letter_worker_publisher_confirm_timeout ${delay}`;

/** A broker for the tests of one file, which may harm it. Each leaves it running and well for the next. */
export function ownBroker(options: () => BrokerOptions | Promise<BrokerOptions>) {
  let broker: Broker | undefined;
  beforeAll(async () => void (broker = await startBroker(await options())), 240_000);
  afterAll(() => broker?.stop());
  return () => broker!;
}
