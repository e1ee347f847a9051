import type { Setup } from './libraries/library.js';

export interface Scenario {
  readonly key: string;
  readonly title: string;
  readonly work: 'publish' | 'consume' | 'call';
  readonly type: Setup['type'];
  readonly bytes: number;
  /** The number of untimed warm-up messages. */
  readonly warmUp: number;
  readonly count: number;
  readonly inFlight: number;
  readonly rounds: number;
  /** The least rate and the most client CPU per message, as multiples of those of the faster competing Nest library. */
  readonly target: { readonly rate: number; readonly cpu: number };
}

export interface Competitor {
  readonly label: string;
  /** The name of the library's adapter file in `bench/libraries`. */
  readonly library: string;
  readonly role: 'ours' | 'peer' | 'reference' | 'peer without noDelay';
}

const small = { type: 'classic', bytes: 250, inFlight: 500, rounds: 7, warmUp: 12_000 } as const;
const even = { ...small, rounds: 5, target: { rate: 1, cpu: 1 } } as const;
const quorum = { ...even, type: 'quorum', warmUp: 5000, count: 20_000 } as const;
const large = { ...even, bytes: 64 * 1024, warmUp: 2500, count: 3000 } as const;

export const SCENARIOS: readonly Scenario[] = [
  {
    ...small,
    key: 'publish',
    title: 'Publish',
    work: 'publish',
    count: 40_000,
    target: { rate: 1.05, cpu: 0.85 },
  },
  {
    ...small,
    key: 'consume',
    title: 'Consume',
    work: 'consume',
    count: 48_000,
    target: { rate: 1.2, cpu: 0.85 },
  },
  {
    ...small,
    key: 'rpc-1',
    title: 'RPC, one at a time',
    work: 'call',
    inFlight: 1,
    count: 3000,
    target: { rate: 1, cpu: 0.85 },
  },
  {
    ...small,
    key: 'rpc-100',
    title: 'RPC, 100 at a time',
    work: 'call',
    inFlight: 100,
    count: 20_000,
    target: { rate: 1.5, cpu: 0.85 },
  },
  { ...quorum, key: 'publish-quorum', title: 'Publish, quorum queue', work: 'publish' },
  { ...quorum, key: 'consume-quorum', title: 'Consume, quorum queue', work: 'consume' },
  { ...large, key: 'publish-large', title: 'Publish, 64 KiB', work: 'publish' },
  { ...large, key: 'consume-large', title: 'Consume, 64 KiB', work: 'consume' },
];

const COMPETITORS: readonly Competitor[] = [
  { label: 'nestjs-warren', library: 'warren', role: 'ours' },
  { label: 'golevelup', library: 'golevelup', role: 'peer' },
  { label: "Nest's transport", library: 'nest', role: 'peer' },
  { label: 'amqplib', library: 'amqplib', role: 'reference' },
  { label: 'rabbitmq-client', library: 'rabbitmq-client', role: 'reference' },
  { label: 'golevelup, without noDelay', library: 'golevelup', role: 'peer without noDelay' },
  { label: "Nest's transport, without noDelay", library: 'nest', role: 'peer without noDelay' },
];

export function competitorsIn({ work }: Scenario): Competitor[] {
  return COMPETITORS.filter(({ role }) => work === 'call' || role !== 'peer without noDelay');
}
