import fc from 'fast-check';
import { metadataLeader } from '../../../tools/broker/cluster.js';
import type { Broker } from '../../../tools/broker/launcher.js';
import type { Link } from './app-proxies.js';
import type { Member } from './app-process.js';
import type { Traffic } from './traffic.js';

export interface Target {
  member: Member;
  /** The proxies between that app and the nodes. */
  link: Link;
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
  strike(target: Target): unknown;
  /** Ends the fault. A momentary fault, such as a cut connection, has no `repair`. */
  mend?(target: Target): unknown;
}

// The class and method numbers that start these AMQP frames.
const CHANNEL_OPEN = Buffer.from([0, 20, 0, 10]);
const QUEUE_DECLARE = Buffer.from([0, 50, 0, 10]);

const ofAnApp: Omit<Fault, 'side'>[] = [
  {
    name: 'kill -9',
    strike: ({ member }) => void member.end('SIGKILL'),
    mend: ({ member }) => member.restart(),
  },
  { name: 'link cut', strike: ({ link }) => link.cut() },
  {
    name: 'link flapping',
    strike: ({ link }) => link.cut(),
    async mend({ link }) {
      link.cut();
      // Cuts twice more while the app is reconnecting.
      for (const method of [QUEUE_DECLARE, CHANNEL_OPEN]) await link.cutAt(method);
    },
  },
  { name: 'link stalled', strike: ({ link }) => link.stall(), mend: ({ link }) => link.heal() },
  {
    name: 'its bytes lost',
    strike: ({ link }) => link.swallow('toBroker'),
    mend: ({ link }) => (link.cut(), link.heal()),
  },
  {
    name: "the broker's bytes lost",
    strike: ({ link }) => link.swallow('toClient'),
    mend: ({ link }) => (link.cut(), link.heal()),
  },
];

export const FAULTS: Fault[] = [
  ...ofAnApp.map((fault): Fault => ({ ...fault, side: 'producers', name: `producer: ${fault.name}` })),
  ...ofAnApp.map((fault): Fault => ({ ...fault, side: 'consumers', name: `consumer: ${fault.name}` })),
  {
    name: 'consumer: SIGTERM',
    side: 'consumers',
    strike: ({ member }) => void member.end('SIGTERM'),
    mend: ({ member }) => member.restart(),
  },
  {
    name: 'broker: memory alarm',
    side: 'broker',
    strike: ({ broker, traffic }) =>
      Promise.all([
        traffic.next('the alarm', ({ type }) => type === 'blocked'),
        broker.ctl('set_vm_memory_high_watermark', '0.000001'),
      ]),
    mend: ({ broker }) => broker.ctl('set_vm_memory_high_watermark', '0.6'),
  },
  {
    name: 'broker: kill -9',
    side: 'broker',
    strike: ({ broker }) => void broker.kill(),
    mend: ({ broker }) => broker.restart(),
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
    strike: ({ broker }) => broker.freeze(),
    mend: ({ broker }) => broker.unfreeze(),
  },
];

export interface Blow {
  fault: Fault;
  /** The index of the producer or consumer that the fault affects. */
  victim: number;
  /** How many milliseconds the fault lasts. */
  hold: number;
}

/** Schedules each fault once per round, in an order drawn from the seed. */
export function scheduleOf(seed: number, faults: Fault[], rounds: number): Blow[] {
  const blows = fc.tuple(
    ...faults.map((fault) =>
      fc.record({
        fault: fc.constant(fault),
        victim: fc.nat(1),
        hold: fc.integer({ min: 100, max: 1000 }),
      }),
    ),
  );
  const round = blows.chain((all) => fc.shuffledSubarray(all, { minLength: all.length }));
  return fc.sample(round, { seed, numRuns: rounds, unbiased: true }).flat();
}
