import type { Broker } from '../../../tools/broker/launcher.js';
import { startProxy } from '../../support/index.js';

type Direction = 'toBroker' | 'toClient';

export type AppProxies = Awaited<ReturnType<typeof startAppProxies>>;

/** Starts one proxy per node for an app, beginning with the node at `first`. A fault applies to all of them. */
export async function startAppProxies(nodes: readonly Broker[], first: number) {
  const proxies = await Promise.all(nodes.map((_, n) => startProxy(nodes[(first + n) % nodes.length]!.url)));
  const cut = () => proxies.forEach((proxy) => proxy.cut());
  return {
    urls: proxies.map(({ url }) => url),
    cut,
    stall: () => proxies.forEach((proxy) => proxy.stall()),
    swallow: (direction: Direction) => proxies.forEach((proxy) => proxy.swallow(direction)),
    heal: () => proxies.forEach((proxy) => proxy.heal()),
    /** Cuts all connections once, when the app next sends these bytes to any node. */
    cutAt: (bytes: Buffer) =>
      new Promise<void>((resolve) => {
        let isCut = false;
        const cutOnce = () => {
          if (!isCut) resolve(cut());
          isCut = true;
        };
        for (const proxy of proxies) proxy.when('toBroker', bytes, cutOnce);
      }),
  };
}
