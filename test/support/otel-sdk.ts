import { context, metrics, propagation, trace } from '@opentelemetry/api';
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks';
import { CompositePropagator, W3CBaggagePropagator, W3CTraceContextPropagator } from '@opentelemetry/core';
import {
  AggregationTemporality,
  InMemoryMetricExporter,
  MeterProvider,
  PeriodicExportingMetricReader,
} from '@opentelemetry/sdk-metrics';
import {
  BasicTracerProvider,
  InMemorySpanExporter,
  SimpleSpanProcessor,
} from '@opentelemetry/sdk-trace-base';
import { expect, onTestFinished } from 'vitest';

/** Registers the real SDK, with in-memory exporters, until the test ends. */
export function startSdk() {
  const spans = new InMemorySpanExporter();
  const measured = new InMemoryMetricExporter(AggregationTemporality.CUMULATIVE);
  const meters = new MeterProvider({ readers: [new PeriodicExportingMetricReader({ exporter: measured })] });
  const propagators = [new W3CTraceContextPropagator(), new W3CBaggagePropagator()];
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  propagation.setGlobalPropagator(new CompositePropagator({ propagators }));
  trace.setGlobalTracerProvider(
    new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(spans)] }),
  );
  metrics.setGlobalMeterProvider(meters);
  onTestFinished(async () => {
    await meters.shutdown();
    for (const api of [context, propagation, trace, metrics]) api.disable();
  });

  return {
    /** Waits until exactly `count` spans whose name starts with `prefix` have ended. */
    async spans(prefix: string, count = 1) {
      const named = () => spans.getFinishedSpans().filter(({ name }) => name.startsWith(prefix));
      await expect.poll(() => named().length).toBe(count);
      return named();
    },
    async metric(name: string) {
      await meters.forceFlush();
      const all = measured
        .getMetrics()
        .at(-1)
        ?.scopeMetrics.flatMap((scope) => scope.metrics);
      const metric = all?.find(({ descriptor }) => descriptor.name === name);
      const points = metric?.dataPoints.map(({ attributes, value }) => ({ attributes, value }));
      return { unit: metric?.descriptor.unit, points };
    },
  };
}

export function inSpan<T>(name: string, work: () => T) {
  return trace.getTracer('test').startActiveSpan(name, async (span) => {
    try {
      return await work();
    } finally {
      span.end();
    }
  });
}
