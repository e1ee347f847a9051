import type { Message as DriverMessage } from 'amqplib';
import type { StreamOffset } from '../../config/settings.js';
import { type EncodedProperties, type MessageProperties, quote } from '../../message/message.js';
import { closeReasonOf, failedCall } from '../../transport/broker-errors.js';
import type { ConsumeRequest, Delivery, Subscription } from '../../transport/transport.js';
import { deferred, ignore } from '../../util/async.js';
import { type Clock, systemClock } from '../../util/clock.js';
import { errorMessage } from '../../util/errors.js';
import { toMessage } from '../amqplib-frames.js';
import { type Connection, waitBriefly } from '../connection/connection.js';
import { Acknowledger } from './acknowledger.js';
import { explainCancel } from './cancel-reason.js';

/** Starts a consumer for one queue, on a dedicated channel. Tests pass a virtual `clock` for the batching of acks. */
export async function subscribe(
  connection: Connection,
  request: ConsumeRequest,
  clock: Clock = systemClock,
): Promise<Subscription> {
  const { queue, prefetch, offset, priority, onDelivery } = request;
  try {
    const channel = await connection.openChannel();
    const acks = prefetch === 'no-ack' ? undefined : new Acknowledger(channel, clock);
    const lost = deferred<string>();
    channel.on('error', (error) => lost.resolve(closeReasonOf(error)?.text ?? errorMessage(error)));
    channel.on('close', () => lost.resolve('the connection was lost'));

    let isCancelledByBroker = false;
    const receive = (message: DriverMessage | null): void => {
      if (message) return onDelivery(new AmqpDelivery(message, acks));
      isCancelledByBroker = true;
      void explainCancel(connection, queue, acks?.hasUnsettled ?? false).then(lost.resolve);
    };
    if (prefetch !== 'no-ack') await channel.prefetch(prefetch);
    const { consumerTag } = await channel.consume(queue, receive, {
      noAck: !acks,
      priority,
      arguments: offset === undefined ? {} : { 'x-stream-offset': offsetArgument(offset) },
    });

    return {
      lost: lost.promise,
      cancel(): Promise<void> {
        acks?.noteCancel();
        return waitBriefly(channel.cancel(consumerTag));
      },
      prepareToClose: (): void => acks?.prepareToClose(),
      async close(): Promise<void> {
        // Do not wait for acks if the broker cancelled us (it may not answer), or on a stream (acks only grant credit).
        if (acks && !isCancelledByBroker && offset === undefined) {
          const finished = acks.finishSafely(queue, consumerTag).catch(ignore);
          return waitBriefly(finished.then(() => channel.close()));
        }
        acks?.finish();
        await waitBriefly(channel.close());
      },
    };
  } catch (failure) {
    throw failedCall(`consume queue ${quote(queue)}`, failure);
  }
}

class AmqpDelivery implements Delivery {
  readonly content: Buffer;
  readonly properties: MessageProperties;
  readonly encodedProperties: EncodedProperties | undefined;
  readonly exchange: string;
  readonly routingKey: string;
  readonly redelivered: boolean;
  private readonly key: number;

  /** `acks` is undefined in no-ack mode, where the broker has already removed the message and cannot redeliver it. */
  constructor(
    message: DriverMessage,
    private readonly acks: Acknowledger | undefined,
  ) {
    const { content, properties, encodedProperties } = toMessage(message);
    this.content = content;
    this.properties = properties;
    this.encodedProperties = encodedProperties;
    this.exchange = message.fields.exchange;
    this.routingKey = message.fields.routingKey;
    this.redelivered = message.fields.redelivered;
    this.key = acks?.track(message) ?? 0;
  }

  get held(): boolean {
    return this.acks?.isUnsettled(this.key) ?? true;
  }

  ack(): void {
    this.acks?.ack(this.key);
  }

  requeue(): void {
    this.acks?.requeue(this.key);
  }

  reject(): void {
    this.acks?.reject(this.key);
  }
}

function offsetArgument(offset: StreamOffset): unknown {
  if (offset instanceof Date) return { '!': 'timestamp', value: Math.floor(offset.getTime() / 1000) };
  return typeof offset === 'number' ? { '!': 'long', value: offset } : offset;
}
