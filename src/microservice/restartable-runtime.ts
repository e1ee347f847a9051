import { EventEmitter } from 'node:events';
import { Logger } from '@nestjs/common';
import { createRuntime } from '../nest/create-runtime.js';
import type { RabbitOptions } from '../nest/rabbit-module-options.js';
import type { Runtime } from '../runtime/runtime.js';
import { errorMessage } from '../util/errors.js';
import { NEST_CODECS } from './envelope.js';
import { applyProperties } from './rmq-record-options.js';

/** The connection states that Nest's own RabbitMQ transport reports in `status`. */
type RmqStatus = 'connected' | 'disconnected' | 'blocked' | 'unblocked';

const EVENT_BY_STATUS = {
  connected: 'connect',
  disconnected: 'disconnect',
  blocked: 'blocked',
  unblocked: 'unblocked',
} as const;

/** Holds the `Runtime` of a server or client, and creates a new one if Nest starts it again after a close or failure. */
export class RestartableRuntime {
  readonly logger = new Logger('Rabbit');
  private readonly listeners = new EventEmitter();
  private status: RmqStatus = 'disconnected';
  private current: Runtime | undefined;

  constructor(
    private readonly options: RabbitOptions,
    private readonly onStatus: (status: RmqStatus) => void,
  ) {
    this.current = this.create();
  }

  get runtime(): Runtime {
    return (this.current ??= this.create());
  }

  /** Runs `start`, and closes the connection if it fails. */
  async open(start: (runtime: Runtime) => Promise<void>): Promise<void> {
    const { runtime } = this;
    try {
      await start(runtime);
    } catch (error) {
      await this.close(runtime);
      throw error;
    }
  }

  async close(runtime: Runtime | undefined = this.current): Promise<void> {
    await runtime?.close();
    if (runtime !== this.current) return;
    this.current = undefined;
    this.setStatus('disconnected');
  }

  on(event: string, listener: Function): void {
    this.listeners.on(event, (detail: unknown) => {
      (async (): Promise<unknown> => listener(detail))().catch((error: unknown) =>
        this.logger.error(`A listener of "${event}" threw: ${errorMessage(error)}`),
      );
    });
  }

  unwrap(): never {
    throw new TypeError(
      'unwrap() is not supported: amqplib is not exposed. Use status and on(), or RabbitModule.',
    );
  }

  private create(): Runtime {
    const { codecs, middleware } = this.options;
    const publish = [applyProperties, ...(middleware?.publish ?? [])];
    const runtime: Runtime = createRuntime(
      { ...this.options, codecs: { ...NEST_CODECS, ...codecs }, middleware: { ...middleware, publish } },
      {
        onEvent: (event) => {
          if (event.type === 'connection.down') this.setStatus('disconnected', event);
          else if (event.type === 'connection.blocked') this.setStatus('blocked', event);
          else if (event.type === 'connection.unblocked') this.setStatus('unblocked');
          else if (event.type === 'connection.up' && isUp(runtime)) this.setStatus('connected');
        },
      },
    );
    return runtime;
  }

  private setStatus(status: RmqStatus, { reason }: { reason?: string } = {}): void {
    if (status === this.status) return;
    this.status = status;
    this.onStatus(status);
    this.listeners.emit(EVENT_BY_STATUS[status], { reason });
  }
}

function isUp({ transport }: Runtime): boolean {
  return transport.status().every(({ node }) => node !== undefined);
}
