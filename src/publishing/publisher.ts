import type { Transport } from '../transport/transport.js';
import { type BatchResult, errorMessage, RabbitError } from '../util/errors.js';
import type { PendingCallLimiter } from './pending-call-limiter.js';
import {
  type CallArguments,
  parseCall,
  PreparedPublish,
  type PublishCall,
  type PublisherDependencies,
} from './prepare.js';
import type { BatchMessage, PublishOptions, PublishResult } from './publish-options.js';

/** Publishes single messages and batches with publisher confirms: prepares each one, and sends it to the transport. */
export class Publisher {
  constructor(
    private readonly deps: PublisherDependencies,
    private readonly transport: Pick<Transport, 'publish'>,
    private readonly limiter: PendingCallLimiter,
  ) {}

  publish(...args: CallArguments<PublishOptions>): Promise<PublishResult> {
    try {
      return this.start(parseCall(args));
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Like `publish`, but throws synchronously if the message is invalid or too many publishes are pending. */
  start(call: PublishCall<PublishOptions>): Promise<PublishResult> {
    const publish = new PreparedPublish(this.deps, call);
    const { message } = publish;
    const kind = call.schema || this.deps.middleware.length > 0 ? 'other' : 'plain';
    const release = this.limiter.acquire(message, message.content.length, kind);
    return publish.send((prepared, limits) => this.transport.publish(prepared, limits), release);
  }

  async publishBatch(messages: readonly BatchMessage[]): Promise<PublishResult[]> {
    if (!Array.isArray(messages as unknown)) {
      const text = 'A batch must be an array of { exchange, routingKey, payload }.';
      throw new RabbitError('INVALID_MESSAGE', text);
    }
    const results: BatchResult[] = [];
    const pending: Promise<unknown>[] = [];
    for (const [index, options] of messages.entries()) {
      try {
        const { exchange, routingKey, payload } = options;
        const settled = this.start({ exchange, routingKey, payload, options }).then(
          ({ messageId }) => (results[index] = { status: 'confirmed', messageId }),
          (error: unknown) => (results[index] = failed(error)),
        );
        pending.push(settled);
      } catch (error) {
        results[index] = failed(error);
      }
    }
    await Promise.all(pending);
    const confirmed = results.flatMap((result) =>
      result.status === 'confirmed' ? [{ messageId: result.messageId }] : [],
    );
    if (confirmed.length === messages.length) return confirmed;

    const first = results.find((result) => result.status === 'failed');
    throw new RabbitError(
      'BATCH_FAILED',
      `${messages.length - confirmed.length} of ${messages.length} messages failed; see results. The first: ${first?.error.message}`,
      { results },
    );
  }
}

function failed(cause: unknown): BatchResult {
  const error =
    cause instanceof RabbitError ? cause : new RabbitError('INVALID_MESSAGE', errorMessage(cause), { cause });
  return { status: 'failed', error };
}
