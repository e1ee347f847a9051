import { type Counter, type Histogram, metrics } from '@opentelemetry/api';
import { SCOPE } from './semantic-conventions.js';

/** The histogram bucket boundaries, in seconds, that OpenTelemetry's messaging conventions recommend. */
const BUCKETS = [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10];

export interface OperationMetrics {
  readonly count: Counter;
  readonly duration: Histogram;
}

export interface Instruments {
  readonly publish: OperationMetrics;
  readonly process: OperationMetrics;
  readonly retried: Counter;
  readonly parked: Counter;
  readonly dropped: Counter;
}

/** Warnings are rare, and come at start-up too. So the counter is looked up each time, in case the SDK starts later. */
export function warningCounter(): Counter {
  return metrics.getMeter(SCOPE).createCounter('warren.warnings', {
    description: 'Warnings about the broker or a consumer, failed declarations and failed password calls.',
    unit: '{event}',
  });
}

export function createInstruments(): Instruments {
  const meter = metrics.getMeter(SCOPE);
  const counter = (name: string, description: string): Counter =>
    meter.createCounter(name, { description, unit: '{message}' });
  const histogram = (name: string, description: string): Histogram =>
    meter.createHistogram(name, { description, unit: 's', advice: { explicitBucketBoundaries: BUCKETS } });

  return {
    publish: {
      count: counter('messaging.client.sent.messages', 'Messages that the app tried to publish.'),
      duration: histogram(
        'messaging.client.operation.duration',
        'Time until the confirm, or the last reply.',
      ),
    },
    process: {
      count: counter('messaging.client.consumed.messages', 'Messages given to a handler, once per attempt.'),
      duration: histogram('messaging.process.duration', 'Time of one attempt at a message.'),
    },
    retried: counter('warren.retried.messages', 'Failed attempts that will be made again.'),
    parked: counter('warren.parked.messages', 'Messages moved to a parking queue.'),
    dropped: counter('warren.dropped.messages', 'Failed messages of a perInstance queue.'),
  };
}
