import fc from 'fast-check';
import { metadataLeader } from '../../../tools/broker/cluster.js';
import type { Broker } from '../../../tools/broker/launcher.js';
import type { AppProxies } from './app-proxies.js';
import type { AppProcess } from './app-process.js';
import type { Traffic } from './traffic.js';

export interface Target {
  app: AppProcess;
  /** The proxies between that app and the nodes. */
  proxies: AppProxies;
  broker: Broker;
  traffic: Traffic;
}

export interface Fault {
  name: string;
  side: 'producers' | 'consumers' | 'broker';
  /** Chooses the node that the fault affects. Without it, the nodes are chosen in rotation. */
  nodeOf?(nodes: readonly Broker[]): Promise<Broker>;
  /** How many milliseconds the fault lasts. Without it, the duration is drawn from the seed. */
  hold?: number;
  /** Starts the fault. It is in effect when this returns or resolves. */
  inject(target: Target): unknown;
  /** Ends the fault. A momentary fault, such as a cut connection, has no `repair`. */
  repair?(target: Target): unknown;
}

// The class and method numbers that start these AMQP frames.
const CHANNEL_OPEN = Buffer.from([0, 20, 0, 10]);
const QUEUE_DECLARE = Buffer.from([0, 50, 0, 10]);

const appFaults: Omit<Fault, 'side'>[] = [
  {
    name: 'kill -9',
    inject: ({ app }) => void app.end('SIGKILL'),
    repair: ({ app }) => app.restart(),
  },
  { name: 'connection cut', inject: ({ proxies }) => proxies.cut() },
  {
    name: 'connection flapping',
    inject: ({ proxies }) => proxies.cut(),
    async repair({ proxies }) {
      proxies.cut();
      // Cuts twice more while the app is reconnecting.
      for (const method of [QUEUE_DECLARE, CHANNEL_OPEN]) await proxies.cutAt(method);
    },
  },
  {
    name: 'connection stalled',
    inject: ({ proxies }) => proxies.stall(),
    repair: ({ proxies }) => proxies.heal(),
  },
  {
    name: 'its bytes lost',
    inject: ({ proxies }) => proxies.swallow('toBroker'),
    repair: ({ proxies }) => (proxies.cut(), proxies.heal()),
  },
  {
    name: "the broker's bytes lost",
    inject: ({ proxies }) => proxies.swallow('toClient'),
    repair: ({ proxies }) => (proxies.cut(), proxies.heal()),
  },
];

export const FAULTS: Fault[] = [
  ...appFaults.map((fault): Fault => ({ ...fault, side: 'producers', name: `producer: ${fault.name}` })),
  ...appFaults.map((fault): Fault => ({ ...fault, side: 'consumers', name: `consumer: ${fault.name}` })),
  {
    name: 'consumer: SIGTERM',
    side: 'consumers',
    inject: ({ app }) => void app.end('SIGTERM'),
    repair: ({ app }) => app.restart(),
  },
  {
    name: 'broker: memory alarm',
    side: 'broker',
    inject: ({ broker, traffic }) =>
      Promise.all([
        traffic.next('the alarm', ({ type }) => type === 'blocked'),
        broker.ctl('set_vm_memory_high_watermark', '0.000001'),
      ]),
    repair: ({ broker }) => broker.ctl('set_vm_memory_high_watermark', '0.6'),
  },
  {
    name: 'broker: kill -9',
    side: 'broker',
    inject: ({ broker }) => void broker.kill(),
    repair: ({ broker }) => broker.restart(),
  },
];

/** How long a node is frozen. It exceeds the minute after which the other nodes consider a silent node down. */
export const FREEZE = 75_000;

export const CLUSTER_FAULTS: Fault[] = [
  ...FAULTS,
  {
    name: 'broker: metadata leader frozen',
    side: 'broker',
    nodeOf: metadataLeader,
    hold: FREEZE,
    inject: ({ broker }) => broker.freeze(),
    repair: ({ broker }) => broker.unfreeze(),
  },
];

export interface ScheduledFault {
  fault: Fault;
  /** The index of the producer or consumer that the fault affects. */
  victim: number;
  /** How many milliseconds the fault lasts. */
  hold: number;
}

/** Schedules each fault once per round, in an order drawn from the seed. */
export function scheduleOf(seed: number, faults: Fault[], rounds: number): ScheduledFault[] {
  const scheduled = fc.tuple(
    ...faults.map((fault) =>
      fc.record({
        fault: fc.constant(fault),
        victim: fc.nat(1),
        hold: fc.integer({ min: 100, max: 1000 }),
      }),
    ),
  );
  const round = scheduled.chain((all) => fc.shuffledSubarray(all, { minLength: all.length }));
  return fc.sample(round, { seed, numRuns: rounds, unbiased: true }).flat();
}
