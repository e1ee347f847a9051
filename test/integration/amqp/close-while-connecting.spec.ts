import { expect, it } from 'vitest';
import { ReconnectingConnection } from '../../../src/amqp/connection/reconnecting-connection.js';
import { Configuration } from '../../../src/config/configuration.js';
import { ignore } from '../../../src/util/async.js';
import { observe, startProxy } from '../../support/index.js';

it('leaves no connection when it is closed before it has opened its socket', async () => {
  const proxy = await startProxy();
  const { settings } = Configuration.load({ config: { connection: { url: proxy.url } } }, { env: {} });
  const listener = { prepare: async () => {}, refused: ignore, report: ignore };

  for (let microtasks = 0; microtasks < 10; microtasks++) {
    const connection = new ReconnectingConnection('consumer', settings.connection, listener);
    connection.connect();
    for (let passed = 0; passed < microtasks; passed++) await Promise.resolve();
    await connection.close(new AbortController().signal);
  }

  // This one connects last, so by now the proxy has seen any other.
  await observe(proxy.url);
  await expect.poll(() => proxy.connections()).toBe(1);
});
