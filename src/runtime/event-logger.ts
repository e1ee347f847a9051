import type { MessageFailure } from '../consuming/consumer-events.js';
import { BadMessage } from '../consuming/delivery/bad-message.js';
import { NotReadyError } from '../consuming/delivery/not-ready-error.js';
import { printable, quote } from '../message/message.js';
import type { ConnectionRole } from '../transport/connection-status.js';
import type { Clock } from '../util/clock.js';
import { describeCauses, describeError, errorChain } from '../util/error-chain.js';
import { PermanentError } from '../util/errors.js';
import type { RabbitEvent } from './events.js';
import { LogThrottle } from './log-throttle.js';

export interface Log {
  log(line: string): void;
  warn(line: string): void;
  error(line: string): void;
}

type Line = string | (() => string);

const MAX_LINE_LENGTH = 2000;
const MAX_ERROR_LENGTH = 600;
const MAX_STACK_FRAMES = 5;
const VERBS = { 'message.parked': 'Parked', 'message.dropped': 'Dropped', 'message.rejected': 'Rejected' };

/** Writes connection, consumer and message events to the log, with throttling. It never logs a payload. */
export class EventLogger {
  private readonly throttle: LogThrottle;
  private readonly downConnections = new Set<ConnectionRole>();
  private readonly downConsumers = new Set<string>();
  private downSince = 0;
  /** The last logged failure of the password function, so that its retries are not logged. */
  private passwordFailure: string | undefined;
  private closed = false;

  constructor(
    private readonly log: Log,
    private readonly clock: Clock,
  ) {
    this.throttle = new LogThrottle(clock, (line) => this.print('warn', line));
  }

  readonly record = (event: RabbitEvent): void => {
    switch (event.type) {
      case 'connection.down':
        if (this.downConnections.size === 0) this.beginOutage(event.reason);
        return void this.downConnections.add(event.role);
      case 'connection.up':
        this.passwordFailure = undefined;
        if (this.downConnections.delete(event.role) && this.downConnections.size === 0)
          this.endOutage(event.node);
        return;
      case 'connection.blocked': {
        const line = `The broker blocks publishers: ${event.reason}. Publishes wait until their deadline`;
        return this.write('warn', 'blocked connections', line);
      }
      case 'connection.unblocked':
        return this.write('log', 'unblocked connections', 'The broker accepts publishes again');
      case 'password.failed':
        if (event.reason !== this.passwordFailure) this.write('warn', 'password failures', event.reason);
        this.passwordFailure = event.reason;
        return;
      case 'password.renewed':
        if (this.passwordFailure)
          this.write('log', 'password renewals', 'The connection.password function works again');
        this.passwordFailure = undefined;
        return;
      case 'broker.warning':
        return this.write('warn', 'warnings about the broker', event.reason);
      case 'topology.failed':
        return this.write('error', 'failed declarations', event.reason);
      default:
        if ('queue' in event) this.recordQueueEvent(event, `queue ${quote(event.queue)}`);
    }
  };

  /** Logs the pending counts of suppressed lines. Later lines are not throttled, so that no timer is started. */
  close(): void {
    this.closed = true;
    this.throttle.flush();
  }

  private recordQueueEvent(event: Extract<RabbitEvent, { queue: string }>, queue: string): void {
    const write = (level: keyof Log, subject: string, line: Line): void =>
      this.write(level, `${subject} ${queue}`, line);
    const consumer = `The consumer of ${queue}`;
    switch (event.type) {
      case 'consumer.lost':
        // A connection outage stops every consumer, and the outage has already been logged.
        if (this.downConnections.has('consumer')) return;
        this.downConsumers.add(event.queue);
        return write('warn', 'lost consumers of', `${consumer} is down, and keeps trying: ${event.reason}`);
      case 'consumer.stalled':
        this.downConsumers.add(event.queue);
        return write('error', 'stalls of', `${consumer} is stalled: ${event.reason}`);
      case 'consumer.started':
        if (this.downConsumers.delete(event.queue)) write('log', 'recoveries of', `${consumer} is back`);
        return;
      case 'consumer.warning':
        return write('warn', 'warnings on', `On ${queue}: ${event.reason}`);
      case 'breaker.opened': {
        const line = `The breaker of ${queue} is open: messages wait until a probe succeeds`;
        return write('warn', 'breaker openings on', line);
      }
      case 'breaker.closed':
        return write('log', 'breaker closings on', `The breaker of ${queue} has closed`);
      case 'message.retried': {
        const line = (): string =>
          `A handler on ${queue} failed, and runs again in ${event.delay} ms (message ${describeMessageId(event)}, attempts: ${event.attempts}): ${describeFailure(event)}`;
        return write('warn', 'retries on', line);
      }
      case 'message.parked':
      case 'message.dropped':
      case 'message.rejected': {
        const verb = VERBS[event.type];
        const line = (): string =>
          `${verb} message ${describeMessageId(event)} of ${queue} (${event.reason}, attempts: ${event.attempts}): ${describeFailure(event)}`;
        return write('error', `${verb.toLowerCase()} messages of`, line);
      }
      case 'request.failed': {
        const line = (): string =>
          `Request ${describeMessageId(event)} on ${queue} failed: ${describeFailure(event)}`;
        return write('error', 'failed requests on', line);
      }
      case 'saga.ignored': {
        const line = `Ignored message ${quote(event.messageId)} of ${queue}: the saga ${quote(event.key)} has ${event.reason === 'ended' ? 'ended' : 'already started'}`;
        return write('warn', 'ignored messages of', line);
      }
      case 'consumer.paused':
      case 'consumer.stopped':
    }
  }

  private beginOutage(reason: string): void {
    this.downSince = this.clock.monotonic();
    this.write('warn', 'outages', `${reason.replace(/\.$/, '')}. Trying again until it is back`);
  }

  private endOutage(node: string): void {
    const seconds = ((this.clock.monotonic() - this.downSince) / 1000).toFixed(1);
    this.write('log', 'reconnections', `Connected to ${node}, after ${seconds} s without RabbitMQ`);
  }

  write(level: keyof Log, subject: string, line: Line): void {
    if (!this.closed && !this.throttle.allows(subject)) return;
    this.print(level, typeof line === 'string' ? line : line());
  }

  private print(level: keyof Log, line: string): void {
    try {
      this.log[level](printable(line.slice(0, MAX_LINE_LENGTH)));
    } catch {
      // Ignore logger errors: the count of suppressed lines is logged from a timer, where a throw ends the process.
    }
  }
}

function describeMessageId({ messageId }: MessageFailure): string {
  return messageId === undefined ? 'without an id' : quote(messageId);
}

/** Describes a handler's error and its causes. An unexpected error also gets its class and top stack frames. */
function describeFailure({ cause, error }: MessageFailure): string {
  // The cause of a `BadMessage` is left out of the log, because it may quote the message's payload.
  const chain = errorChain(error, (each) => each instanceof BadMessage);
  const first = chain[0]!;
  const isExpected = [PermanentError, NotReadyError, DOMException].some((type) => error instanceof type);
  const texts = [
    isExpected || first.type === 'Error' ? cause : describeError(first),
    ...(error instanceof BadMessage ? error.loggedDetails : []),
    ...describeCauses(chain),
  ];
  const frames = isExpected ? [] : first.frames.slice(0, MAX_STACK_FRAMES);
  return [texts.map((text) => text.slice(0, MAX_ERROR_LENGTH)).join('; '), ...frames].join(', ');
}
