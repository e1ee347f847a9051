/**
 * One case for each alert rule. A sample stands for one minute, and the alert must be silent in the `quiet` minutes and
 * fire in the minute `fires`. Each series also gets the labels of `TARGET`, unless it has its own.
 */
export interface AlertCase {
  series: [name: string, labels: Record<string, string>, values: string][];
  quiet: number[];
  fires: number;
  labels: Record<string, string>;
  summary: string;
}

export const TARGET = { job: 'shop', instance: 'a' };

const queue = { warren_queue: 'orders' };
const critical = { ...TARGET, severity: 'critical' };
const warning = { ...TARGET, severity: 'warning' };

/** A state that lasts for one sample in minute 1, which must not fire, and then from minute 3 to minute 13. */
const BRIEF_THEN_LONG = '0 1 0 1x10 0x5';

/** Two bad states that alternate, which must not restart the rule's waiting time. */
const alternating = (name: string, labels: object, first: string, second: string): AlertCase['series'] => [
  [name, { ...labels, warren_state: first }, '0 1 0 1 0 1 0 1 0 0x10'],
  [name, { ...labels, warren_state: second }, '0 0 0 0 1 0 1 0 1 0x10'],
];

/** A counter whose series first appears in minute 2, and which counts again in minute 30. */
const counted = (
  name: string,
  labels: Record<string, string>,
  severity: object,
  summary: string,
): AlertCase[] =>
  [2, 31].map((fires) => ({
    series: [[name, labels, '_ _ 1x27 2x30']],
    quiet: [1, 25, 55],
    fires,
    labels: { ...labels, ...severity },
    summary,
  }));

export const ALERT_CASES: Record<string, AlertCase[]> = {
  WarrenConnectionDown: [
    {
      series: [
        ...alternating('warren_connection_state', { warren_role: 'publisher' }, 'connecting', 'down'),
        ['warren_connection_state', { warren_role: 'consumer', warren_state: 'up' }, '1x20'],
      ],
      quiet: [1, 3, 10],
      fires: 4,
      labels: { ...critical, warren_role: 'publisher' },
      summary: 'a has no publisher connection to RabbitMQ',
    },
  ],
  WarrenConnectionBlocked: [
    {
      series: [['warren_connection_state', { warren_state: 'blocked' }, BRIEF_THEN_LONG]],
      quiet: [1, 3, 15],
      fires: 4,
      labels: critical,
      summary: 'RabbitMQ is low on memory or disk space, and blocks a',
    },
  ],
  WarrenPublishBufferFilling: [
    {
      series: [['warren_publish_buffer_usage_ratio', {}, '0.7 0.7 0.7 0.9 0.9 0']],
      quiet: [2, 3, 5],
      fires: 4,
      labels: warning,
      summary: 'The publish buffer of a is 90% full',
    },
  ],
  WarrenPublishesFailing: counted(
    'messaging_client_sent_messages_total',
    { messaging_destination_name: 'shop', error_type: 'UNCONFIRMED' },
    critical,
    'Publishes to shop failed with UNCONFIRMED',
  ).map((each) => ({
    ...each,
    series: [...each.series, ['messaging_client_sent_messages_total', {}, '0+100x60']],
  })),
  WarrenWarning: counted(
    'warren_warnings_total',
    { warren_event: 'topology.failed' },
    warning,
    'a reported topology.failed. Its log has the reason',
  ),
  WarrenDelayProblem: Object.entries({ down: critical, degraded: warning }).map(([state, severity]) => ({
    series: [['warren_delay_problems', { warren_state: state }, BRIEF_THEN_LONG]],
    quiet: [1, 7, 15],
    fires: 8,
    labels: { ...severity, warren_state: state },
    summary: `Delayed delivery is ${state}. Run warren doctor`,
  })),
  WarrenConsumerDown: [
    {
      series: [
        ...alternating('warren_consumer_state', queue, 'starting', 'recovering'),
        ['warren_consumer_state', { warren_queue: 'mail', warren_state: 'paused' }, '1x20'],
      ],
      quiet: [1, 3, 10],
      fires: 4,
      labels: { ...critical, ...queue },
      summary: 'a cannot subscribe to orders',
    },
  ],
  WarrenConsumerStalled: [
    {
      series: [['warren_consumer_state', { ...queue, warren_state: 'stalled' }, BRIEF_THEN_LONG]],
      quiet: [1, 3, 15],
      fires: 4,
      labels: { ...critical, ...queue },
      summary: 'a holds messages of orders, but cannot start any',
    },
  ],
  WarrenBreakerOpen: [
    {
      series: alternating('warren_breaker_state', queue, 'open', 'probing'),
      quiet: [1, 7, 10],
      fires: 8,
      labels: { ...warning, ...queue },
      summary: 'The circuit breaker of orders is open',
    },
  ],
  WarrenManyRetries: [
    {
      series: [
        ['warren_retried_messages_total', queue, '0+45x30'],
        ['warren_retried_messages_total', { ...queue, instance: 'b' }, '0+45x30'],
        ['warren_retried_messages_total', { warren_queue: 'mail' }, '0+45x30'],
      ],
      quiet: [14],
      fires: 25,
      labels: { job: 'shop', severity: 'warning', ...queue },
      summary: 'orders retries 1.5 messages a second',
    },
  ],
  WarrenMessagesParked: counted(
    'warren_parked_messages_total',
    { ...queue, warren_reason: 'exhausted' },
    warning,
    'Messages of orders were parked: exhausted',
  ),
  WarrenMessagesDropped: counted(
    'warren_dropped_messages_total',
    { ...queue, warren_reason: 'failed' },
    warning,
    'Messages of orders were dropped or rejected: failed',
  ),
  WarrenOutboxDown: [
    {
      series: [['warren_outbox_state', { warren_state: 'down' }, BRIEF_THEN_LONG]],
      quiet: [1, 3, 15],
      fires: 4,
      labels: critical,
      summary: 'The outbox of a cannot use its database',
    },
  ],
  WarrenOutboxLate: [
    {
      series: ['a', 'b'].map((instance) => ['warren_outbox_oldest_age_seconds', { instance }, '0+60x8 0']),
      quiet: [6, 9],
      fires: 7,
      labels: { job: 'shop', severity: 'critical' },
      summary: 'A message has waited in the outbox of shop for 7m 0s',
    },
  ],
  WarrenOutboxRefused: [
    {
      series: ['a', 'b'].map((instance) => ['warren_outbox_refused', { instance }, BRIEF_THEN_LONG]),
      quiet: [1, 4, 15],
      fires: 5,
      labels: { job: 'shop', severity: 'warning' },
      summary: 'Refused messages in the outbox of shop: 1',
    },
  ],
};
