import { type MeterProvider, metrics, type ObservableCallback } from '@opentelemetry/api';
import type { RabbitStatus } from '../runtime/events.js';
import { type Gauge, GAUGES, type Point } from './gauges.js';
import { SCOPE } from './semantic-conventions.js';

/** The open connections of the process. They share one callback per gauge, or equal names would overwrite each other. */
const statusReaders = new Set<() => RabbitStatus>();
const providersWithGauges = new WeakSet<MeterProvider>();

/** Includes a connection in the gauges, until the returned function is called. */
export function observeStatus(read: () => RabbitStatus): () => void {
  statusReaders.add(read);
  registerGauges();
  return (): void => void statusReaders.delete(read);
}

/** Creates the gauges in the global meter provider, unless it has them. The provider changes when an SDK starts. */
export function registerGauges(): void {
  const provider = metrics.getMeterProvider();
  if (providersWithGauges.has(provider)) return;
  providersWithGauges.add(provider);
  const meter = provider.getMeter(SCOPE);
  for (const gauge of GAUGES) {
    const { name, unit, description } = gauge;
    meter.createObservableGauge(name, { unit, description }).addCallback(callbackFor(gauge));
  }
}

function callbackFor(gauge: Gauge): ObservableCallback {
  let previous = new Map<string, Point>();
  return (result) => {
    const current = readPoints(gauge);
    // The SDK keeps exporting the last value of a series, so a consumer that was removed would look running forever.
    for (const [key, [, attributes]] of previous) if (!current.has(key)) result.observe(0, attributes);
    for (const [value, attributes] of current.values()) result.observe(value, attributes);
    previous = current;
  };
}

function readPoints({ read, combine = (a, b): number => a + b }: Gauge): Map<string, Point> {
  const points = new Map<string, Point>();
  for (const [value, attributes] of [...statusReaders].flatMap((readStatus) => read(readStatus()))) {
    const key = JSON.stringify(attributes);
    points.set(key, [combine(points.get(key)?.[0] ?? 0, value), attributes]);
  }
  return points;
}
