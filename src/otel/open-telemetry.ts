import {
  type Attributes,
  type Context,
  context,
  type Link,
  propagation,
  ROOT_CONTEXT,
  SpanKind,
  type SpanOptions,
  SpanStatusCode,
  type TextMapGetter,
  trace,
} from '@opentelemetry/api';
import type { ConsumeMiddleware } from '../consuming/handlers/handler.js';
import type { MessageHeaders } from '../message/message.js';
import type { PublishMiddleware } from '../publishing/publish-options.js';
import type { TwoStepMiddleware } from '../publishing/two-step-middleware.js';
import type { RabbitEvent } from '../runtime/events.js';
import type { Middleware } from '../runtime/middleware.js';
import type { StatusWatcher } from '../runtime/status-watcher.js';
import { errorMessage } from '../util/errors.js';
import { observeStatus, registerGauges } from './gauge-observer.js';
import { ofConnection } from './gauges.js';
import { createInstruments, type Instruments, type OperationMetrics, warningCounter } from './metrics.js';
import {
  ERROR_TYPE,
  errorTypeOf,
  type Operation,
  processOperation,
  publishOperation,
  queueAttributes,
  reasonAttributes,
  SCOPE,
  serverAttributes,
} from './semantic-conventions.js';

const WARNINGS = new Set<RabbitEvent['type']>([
  'broker.warning',
  'consumer.warning',
  'password.failed',
  'topology.failed',
]);

/** Reads trace headers. It accepts buffers too, because some AMQP clients send header strings as byte arrays. */
const headerGetter: TextMapGetter<MessageHeaders> = {
  keys: (headers) => Object.keys(headers),
  get(headers, name) {
    const value = headers[name];
    return typeof value === 'string' || Buffer.isBuffer(value) ? value.toString() : undefined;
  },
};

/**
 * Returns the `middleware` option for one connection. It records spans and metrics, and propagates trace context,
 * through OpenTelemetry's global providers. Without an OpenTelemetry SDK it records nothing.
 */
export function openTelemetry(): Required<Middleware> {
  const tracer = trace.getTracer(SCOPE);
  const servers: { publisher?: Attributes; consumer?: Attributes } = {};
  let created: Instruments | undefined;
  // Create the instruments lazily: a meter that is obtained before the SDK has started never records anything.
  const instruments = (): Instruments => {
    if (!created) registerGauges();
    return (created ??= createInstruments());
  };

  async function record(
    { name, commonAttributes, spanAttributes }: Operation,
    { parent, server, metrics, signal, ...options }: RecordingOptions,
    work: () => Promise<void>,
  ): Promise<void> {
    const attributes = { ...commonAttributes, ...server };
    const spanOptions = { ...options, attributes: { ...attributes, ...spanAttributes } };
    const span = tracer.startSpan(name, spanOptions, parent);
    const startedAt = performance.now();
    const fail = (error: unknown): void => {
      const type = errorTypeOf(error);
      if (type === undefined) return;
      attributes[ERROR_TYPE] = type;
      span.setAttribute(ERROR_TYPE, type);
      span.setStatus({ code: SpanStatusCode.ERROR, message: errorMessage(error) });
    };
    try {
      await context.with(trace.setSpan(parent, span), work);
      if (signal?.aborted) fail(signal.reason);
    } catch (error) {
      fail(error);
      throw error;
    } finally {
      span.end();
      metrics?.count.add(1, attributes);
      metrics?.duration.record((performance.now() - startedAt) / 1000, attributes);
    }
  }

  const traceAs =
    (type: 'send' | 'create'): PublishMiddleware =>
    (message, next) => {
      const { headers } = message.properties;
      // If the caller has already put a trace context in the headers, OpenTelemetry says to keep it and link to it.
      const links = linksTo(extractContext(headers));
      const kind = links.length > 0 && type === 'send' ? SpanKind.CLIENT : SpanKind.PRODUCER;
      // OpenTelemetry's conventions forbid counting a message as sent when it has only been created.
      const metrics = type === 'send' ? instruments().publish : undefined;
      const options = { kind, links, parent: context.active(), server: servers.publisher, metrics };
      return record(publishOperation(message, type), options, () => {
        if (links.length === 0) propagation.inject(context.active(), headers);
        return next();
      });
    };

  const deferred: TwoStepMiddleware['deferred'] = {
    create: traceAs('create'),
    send(message, next) {
      const links = linksTo(extractContext(message.properties.headers));
      // Start a new trace: the outbox relay's active context belongs to whichever unrelated call woke it up.
      const options = { kind: SpanKind.CLIENT, links, parent: ROOT_CONTEXT, server: servers.publisher };
      return record(publishOperation(message, 'send'), { ...options, metrics: instruments().publish }, next);
    },
  };
  const publish: TwoStepMiddleware = Object.assign(traceAs('send'), { deferred });

  const consume: ConsumeMiddleware = (ctx, next) => {
    const parent = extractContext(ctx.headers);
    const options = { kind: SpanKind.CONSUMER, links: linksTo(parent), parent, server: servers.consumer };
    const metrics = instruments().process;
    return record(processOperation(ctx), { ...options, metrics, signal: ctx.signal }, next);
  };

  const onEvent = (event: RabbitEvent): void => {
    registerGauges();
    if (event.type === 'connection.up') servers[event.role] = serverAttributes(event.node);
    else if (event.type === 'message.retried') instruments().retried.add(1, queueAttributes(event));
    else if (event.type === 'message.parked') instruments().parked.add(1, reasonAttributes(event));
    else if (event.type === 'message.dropped' || event.type === 'message.rejected')
      instruments().dropped.add(1, reasonAttributes(event));
    else if (WARNINGS.has(event.type))
      warningCounter().add(1, { ...ofConnection(event), 'warren.event': event.type });
  };
  const listener: StatusWatcher = Object.assign(onEvent, { watchStatus: observeStatus });

  return { publish: [publish], consume: [consume], events: [listener] };
}

interface RecordingOptions extends SpanOptions {
  readonly parent: Context;
  readonly server: Attributes | undefined;
  readonly metrics?: OperationMetrics;
  /** If this signal has aborted when the work ends, the span is marked as failed even though nothing was thrown. */
  readonly signal?: AbortSignal;
}

/** Extracts onto the root context, because a delivery's active context belongs to the code that opened the socket. */
function extractContext(headers: MessageHeaders): Context {
  return propagation.extract(ROOT_CONTEXT, headers, headerGetter);
}

function linksTo(creation: Context): Link[] {
  const spanContext = trace.getSpanContext(creation);
  return spanContext ? [{ context: spanContext }] : [];
}
