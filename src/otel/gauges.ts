import type { Attributes } from '@opentelemetry/api';
import type { ConsumerActivity, ConsumerStatus } from '../consuming/consumer-events.js';
import type { RabbitStatus } from '../runtime/events.js';
import type { ConnectionStatus } from '../transport/connection-status.js';

export type Point = readonly [value: number, attributes: Attributes];

/** Describes one gauge, and how to read its points from a connection's status. */
export interface Gauge {
  /** A name ends in its unit, so that it is the same in Prometheus whether or not an exporter appends units. */
  readonly name: string;
  readonly unit?: string;
  readonly description: string;
  readonly read: (status: RabbitStatus) => Point[];
  /** Combines the values of connections that share a name, such as a `RabbitServer` and a client. Default: their sum. */
  readonly combine?: (a: number, b: number) => number;
}

// These are objects, so that the compiler reports a state that is missing.
const CONNECTION_STATES = {
  connecting: true,
  up: true,
  blocked: true,
  down: true,
  closed: true,
} satisfies Record<ConnectionStatus['state'], true>;
const CONSUMER_STATES = {
  starting: true,
  running: true,
  stalled: true,
  recovering: true,
  paused: true,
  stopped: true,
} satisfies Record<ConsumerStatus['state'], true>;
const ACTIVITIES = { active: true, standby: true, unknown: true } satisfies Record<ConsumerActivity, true>;
const BREAKER_STATES = { closed: true, open: true, probing: true };
const OUTBOX_STATES = { up: true, down: true };

export const GAUGES: readonly Gauge[] = [
  {
    name: 'warren.connection.state',
    description: 'Connections in each state.',
    read: ({ connections }) =>
      connections.flatMap((each) =>
        statePoints(CONNECTION_STATES, each.state, { ...ofConnection(each), 'warren.role': each.role }),
      ),
  },
  {
    name: 'warren.consumer.state',
    description: 'Consumers in each state.',
    read: ({ consumers }) =>
      consumers.flatMap((each) => statePoints(CONSUMER_STATES, each.state, ofConsumer(each))),
  },
  {
    name: 'warren.consumer.activity',
    description: 'Single active consumers that are active, on standby, or not known to be either.',
    read: ({ consumers }) =>
      consumers.flatMap((each) => statePoints(ACTIVITIES, each.activity, ofConsumer(each))),
  },
  {
    name: 'warren.consumer.partitions',
    unit: '{partition}',
    description: 'Partitions of which this instance holds a message, or finished one in the last 5 s.',
    read: ({ consumers }) =>
      consumers.flatMap((each): Point[] =>
        each.partitions ? [[each.partitions.active.length, ofConsumer(each)]] : [],
      ),
  },
  {
    name: 'warren.consumer.running',
    unit: '{call}',
    description: 'Handler calls in progress.',
    read: ({ consumers }) => consumers.map((each) => [each.running, ofConsumer(each)]),
  },
  {
    name: 'warren.consumer.waiting',
    unit: '{message}',
    description: 'Received messages that wait for flow control or for a retry in place.',
    read: ({ consumers }) => consumers.map((each) => [each.waiting, ofConsumer(each)]),
  },
  {
    name: 'warren.breaker.state',
    description: 'Circuit breakers in each state.',
    read: ({ consumers }) =>
      consumers.flatMap((each) => statePoints(BREAKER_STATES, each.breaker, ofConsumer(each))),
  },
  {
    name: 'warren.publish.buffer.messages',
    unit: '{message}',
    description: "The app's publishes that have not finished.",
    read: ({ publishBuffers = [] }) => publishBuffers.map((each) => [each.messages, ofConnection(each)]),
  },
  {
    name: 'warren.publish.buffer.bytes',
    unit: 'By',
    description: "The size of the app's publishes that have not finished.",
    read: ({ publishBuffers = [] }) => publishBuffers.map((each) => [each.bytes, ofConnection(each)]),
  },
  {
    name: 'warren.publish.buffer.usage.ratio',
    unit: '1',
    description: 'How full the publish buffer is. At 1, publishes fail with NOT_SENT.',
    read: ({ publishBuffers = [] }) => publishBuffers.map((each) => [each.usage, ofConnection(each)]),
    combine: Math.max,
  },
  {
    name: 'warren.delay.problems',
    unit: '{problem}',
    description: 'Problems on the broker that affect delayed messages and retries.',
    read: ({ connections: [first], delays = [] }) =>
      ['down', 'degraded'].map((state) => [
        delays.filter((problem) => problem.state === state).length,
        { ...ofConnection(first!), 'warren.state': state },
      ]),
  },
  {
    name: 'warren.outbox.state',
    description: 'Whether the outbox can use its database.',
    read: ({ outbox }) => (outbox ? statePoints(OUTBOX_STATES, outbox.state, ofConnection(outbox)) : []),
  },
  {
    name: 'warren.outbox.backlog',
    unit: '{message}',
    description: 'Committed messages that the broker has not confirmed.',
    read: ({ outbox }) => (outbox ? [[outbox.backlog, ofConnection(outbox)]] : []),
    combine: Math.max,
  },
  {
    name: 'warren.outbox.refused',
    unit: '{message}',
    description: 'Messages in the outbox that have failed to publish at least once.',
    read: ({ outbox }) => (outbox ? [[outbox.refused, ofConnection(outbox)]] : []),
    combine: Math.max,
  },
  {
    name: 'warren.outbox.oldest_age.seconds',
    unit: 's',
    description: 'The age of the oldest message in the outbox.',
    read: ({ outbox }) => (outbox ? [[outbox.oldestAge / 1000, ofConnection(outbox)]] : []),
    combine: Math.max,
  },
];

/** Gives 1 for the current state and 0 for each other one, or no points if there is no state. */
function statePoints<State extends string>(
  states: Record<State, unknown>,
  current: NoInfer<State> | undefined,
  attributes: Attributes,
): Point[] {
  if (current === undefined) return [];
  return Object.keys(states).map((state) => [
    state === current ? 1 : 0,
    { ...attributes, 'warren.state': state },
  ]);
}

export function ofConnection({ connection }: { connection: string }): Attributes {
  return { 'warren.connection': connection };
}

function ofConsumer(consumer: { connection: string; queue: string }): Attributes {
  return { ...ofConnection(consumer), 'warren.queue': consumer.queue };
}
