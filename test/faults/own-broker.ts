import { afterAll, beforeAll } from 'vitest';
import { startBroker, type Broker, type BrokerOptions } from '../../tools/broker/launcher.js';

/** A broker for the tests of one file, which may harm it. Each leaves it running and well for the next. */
export function ownBroker(options: () => BrokerOptions | Promise<BrokerOptions>) {
  let broker: Broker | undefined;
  beforeAll(async () => void (broker = await startBroker(await options())), 240_000);
  afterAll(() => broker?.stop());
  return () => broker!;
}
