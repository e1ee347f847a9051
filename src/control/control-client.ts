import { randomUUID } from 'node:crypto';
import type { z } from 'zod';
import { AdminClient } from '../admin/admin-client.js';
import { resolveQueueName } from '../admin/queue-name.js';
import type { Message } from '../message/message.js';
import { controlNames } from '../topology/control-topology.js';
import type { Plan } from '../topology/plan.js';
import type { RpcChannel, Transport } from '../transport/transport.js';
import { RabbitError } from '../util/errors.js';
import {
  type ControlReport,
  type ControlRequest,
  decode,
  encode,
  type Instance,
  type InstanceStatus,
  type QueueAnswer,
  queueAnswerSchema,
  statusSchema,
} from './protocol.js';

export interface ControlOptions {
  /** How many milliseconds to wait for instances that have not answered. Default: 5000. */
  readonly timeout?: number;
}

const DEFAULT_TIMEOUT = 5000;

/** While answers are missing, the instances are counted again this often, because one may have stopped. */
const RECOUNT_INTERVAL = 250;

/** Sends requests to the apps that have `control: true`. Each call resolves as soon as all of them have answered. */
export class ControlClient {
  private readonly listeners = new Map<string | undefined, (reply: Message) => void>();
  private channel: RpcChannel | undefined;

  constructor(
    private readonly transport: Transport,
    private readonly plan: () => Plan,
    private readonly stopSignal?: AbortSignal,
  ) {}

  status(options?: ControlOptions): Promise<ControlReport<InstanceStatus>> {
    return this.ask({ command: 'status' }, statusSchema, options);
  }

  /** `queue` is a key of the configuration, or else a name on the broker. */
  async pause(queue: string, options?: ControlOptions): Promise<ControlReport<QueueAnswer>> {
    return this.ask({ command: 'pause', queue: this.nameOf(queue) }, queueAnswerSchema, options);
  }

  async resume(queue: string, options?: ControlOptions): Promise<ControlReport<QueueAnswer>> {
    return this.ask({ command: 'resume', queue: this.nameOf(queue) }, queueAnswerSchema, options);
  }

  async ask<Answer extends Instance>(
    request: ControlRequest,
    schema: z.ZodType<Answer>,
    { timeout = DEFAULT_TIMEOUT }: ControlOptions = {},
  ): Promise<ControlReport<Answer>> {
    const client = this.client();
    let expected = await this.countInstances();
    if (expected === undefined) return { answers: [], expected: 0 };

    const id = randomUUID();
    const answers = new Map<string, Answer>();
    const complete = new AbortController();
    const isComplete = (): boolean => answers.size >= expected!;
    this.listeners.set(id, (reply) => {
      const answer = decode(reply, schema);
      if (answer) answers.set(answer.id, answer);
      if (isComplete()) complete.abort();
    });
    try {
      await this.send(request, id);
      const deadline = client.now() + timeout;
      while (!isComplete() && client.now() < deadline) {
        await client.sleep(Math.min(RECOUNT_INTERVAL, deadline - client.now()), complete.signal);
        // An instance that has started meanwhile did not get the request, so the count can only fall.
        if (!isComplete()) expected = Math.min(expected, (await this.countInstances()) ?? 0);
      }
    } finally {
      this.listeners.delete(id);
    }
    const sorted = [...answers.values()].sort((a, b) => a.host.localeCompare(b.host) || a.pid - b.pid);
    return { answers: sorted, expected: Math.max(expected, answers.size) };
  }

  /** Resolves to undefined if no app has ever run with `control: true` and this `prefix`. */
  async countInstances(): Promise<number | undefined> {
    try {
      return (await this.client().inspect(controlNames(this.plan().settings.prefix).instances)).consumers;
    } catch (error) {
      if (error instanceof RabbitError && error.message.includes('NOT_FOUND - no queue')) return undefined;
      throw error;
    }
  }

  /** Publishes a request without waiting for its answers. */
  send(request: ControlRequest, id?: string): Promise<void> {
    const { prefix, publish } = this.plan().settings;
    this.channel ??= this.transport.createRpcChannel({
      onReply: (reply) => this.listeners.get(reply.properties.correlationId)?.(reply),
      awaitsReply: () => this.listeners.size > 0,
      // The answers that can no longer arrive are reported as missing.
      onInterrupted(): void {},
    });
    const address = { exchange: controlNames(prefix).exchange, routingKey: '', mandatory: false };
    const message = { ...encode(request, id), ...address };
    const limits = { timeout: publish.timeout, signal: this.stopSignal };
    return this.channel.send({ message, bytes: message.content.length }, limits);
  }

  /** A `perInstance` queue is named without the instance's id, as all instances know it. */
  private nameOf(queue: string): string {
    const plan = this.plan();
    return plan.settings.queues.find(({ key }) => key === queue)?.name ?? resolveQueueName(plan, queue);
  }

  private client(): AdminClient {
    return new AdminClient(this.transport, this.plan().settings, this.stopSignal);
  }
}
