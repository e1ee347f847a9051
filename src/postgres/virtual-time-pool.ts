import type { Pool, PoolClient } from 'pg';
import { ignore } from '../util/async.js';
import type { VirtualTime } from '../util/clock.js';
import { hasFreeConnection } from './pool.js';

type ConnectCallback = (error: Error | undefined, client: PoolClient | undefined) => void;

/**
 * Returns a view of `pool` that tells a `MemoryBroker` when `acquireClient` has to wait for a free connection. The test
 * or a sleeping handler may hold the last one, and `idle()` and `advance()` must not wait for those.
 */
export function withVirtualWaits(pool: Pool, virtual: VirtualTime): Pool {
  const connect = (callback: ConnectCallback): void => {
    const endWait = hasFreeConnection(pool) ? ignore : virtual.beginWait();
    pool.connect((error, client) => {
      endWait();
      callback(error, client);
    });
  };
  return new Proxy(pool, {
    get: (_, key): unknown => (key === 'connect' ? connect : Reflect.get(pool, key)),
  });
}
