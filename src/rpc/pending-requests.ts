import { type Codecs, JSON_TYPE } from '../message/codecs.js';
import { Header } from '../message/headers.js';
import { describeAddress, type Message, type OutgoingMessage } from '../message/message.js';
import { timeLeft } from '../publishing/call-deadline.js';
import { CHANNEL_CLOSED, interruptedRequest } from '../transport/broker-errors.js';
import type { CallLimits, PreparedMessage, RpcChannel, Transport } from '../transport/transport.js';
import { ignore, onAbort } from '../util/async.js';
import type { Clock } from '../util/clock.js';
import { MAX_DELAY } from '../util/duration.js';
import { abortedError, RabbitError } from '../util/errors.js';
import { SequenceMap } from '../util/sequence-map.js';
import { LargeReplyQueue } from './large-reply-queue.js';

/** Handles each reply to one request, and returns true if more are expected. If it throws, the request fails. */
export type ReplyHandler = (reply: Message) => boolean;

/** The RPC requests that are waiting for a reply. They all share one channel, and each is removed when it ends. */
export class PendingRequests {
  private readonly requests = new SequenceMap<PendingRequest>();
  private readonly channel: RpcChannel;

  constructor(
    private readonly transport: Transport,
    codecs: Codecs,
  ) {
    this.channel = transport.createRpcChannel({
      onReply: (reply) =>
        this.requests
          .get(Number(reply.properties.correlationId))
          ?.receive(reply, codecs.decodedSize(reply, JSON_TYPE)),
      // Requests are written in order, so if any is written, the oldest one is.
      awaitsReply: () => this.requests.first()?.state === 'written',
      onInterrupted: () => this.interrupt(CHANNEL_CLOSED),
    });
  }

  /** Sends a request, and resolves after its last reply. The timeout restarts after each reply. */
  send(
    prepared: PreparedMessage,
    { timeout, spent, signal }: CallLimits,
    onReply: ReplyHandler,
    onConfirm: () => void,
  ): Promise<void> {
    // The timeout becomes the request's `expiration`, and a huge one would make the broker close the shared channel.
    const limits = { timeout: Math.min(timeout, MAX_DELAY), spent, signal };
    return new Promise((resolve, reject) => {
      const request = new PendingRequest(prepared.message, limits, this.transport.clock, onReply, (error) => {
        this.requests.delete(id);
        if (error) reject(error);
        else resolve();
      });
      // Replies only reach the channel that sent the request, so a counter is a unique enough correlation id.
      const id = this.requests.add(request);
      prepared.message.properties.correlationId = String(id);
      this.channel
        .send(prepared, { timeout: limits.timeout, spent, signal, onWrite: () => request.onWrite() })
        .then(onConfirm, (error: RabbitError) => request.sendFailed(error));
    });
  }

  /** Fails every request that was already written. Unwritten requests keep waiting for a connection. */
  interrupt(why: string): void {
    for (const request of this.requests.all()) request.interrupt(why);
  }
}

/** One RPC request. The transport enforces its timeout and signal until it is written, and this class after that. */
class PendingRequest {
  state: 'unwritten' | 'written' | 'ended' = 'unwritten';
  private readonly deadline: number;
  private cancelTimer: () => void = ignore;
  private stopListening: () => void = ignore;
  private largeReplies: LargeReplyQueue | undefined;

  constructor(
    private readonly request: OutgoingMessage,
    private readonly limits: CallLimits,
    private readonly clock: Clock,
    private readonly onReply: ReplyHandler,
    private readonly onEnd: (error?: Error) => void,
  ) {
    this.deadline = clock.now() + timeLeft(limits);
  }

  onWrite(): void {
    const { timeout, signal } = this.limits;
    const remaining = Math.min(Math.max(this.deadline - this.clock.now(), 1), timeout);
    const { properties } = this.request;
    properties.expiration = String(remaining);
    properties.headers[Header.timeout] = timeout;
    properties.headers[Header.deadline] = this.deadline;
    this.state = 'written';
    this.awaitReply(remaining);
    this.stopListening = onAbort(signal, () => this.end(abortedError(signal, true)));
  }

  sendFailed(error: RabbitError): void {
    if (error.code !== 'UNCONFIRMED') this.end(error);
  }

  /** `size` is the memory needed to decode the reply, or 0 for a small reply. */
  receive(reply: Message, size: number): void {
    if (size === 0 && !this.largeReplies) this.accept(reply);
    else (this.largeReplies ??= new LargeReplyQueue(this.clock)).add(size, () => this.accept(reply));
  }

  private accept(reply: Message): void {
    try {
      if (this.onReply(reply)) this.awaitReply(this.limits.timeout);
      else this.end();
    } catch (error) {
      this.end(error as Error);
    }
  }

  interrupt(why: string): void {
    if (this.state === 'written') this.end(interruptedRequest(this.request, why));
  }

  private awaitReply(delay: number): void {
    this.cancelTimer();
    if (this.state === 'ended') return;
    this.cancelTimer = this.clock.after(delay, () => {
      const text = `No reply came from ${describeAddress(this.request)} within ${this.limits.timeout} ms.`;
      const advice = this.largeReplies?.waiting
        ? 'A reply has arrived, but there is not enough free memory to decode it. Give Node a larger heap, or raise the timeout.'
        : 'Check that a handler is running, or raise the timeout.';
      this.end(new RabbitError('RPC_TIMEOUT', `${text} ${advice}`));
    });
  }

  private end(error?: Error): void {
    this.state = 'ended';
    this.cancelTimer();
    this.stopListening();
    this.largeReplies?.end();
    this.onEnd(error);
  }
}
