// Replaces amqplib's reading and writing of message frames with src/frames. amqplib keeps the handshake, heartbeats,
// the state of channels and all other methods. Like amqplib-internals.ts, this relies on what amqplib does not make public.
import type { EventEmitter } from 'node:events';
import type { Duplex } from 'node:stream';
import type { Channel, ChannelModel, Message as DriverMessage } from 'amqplib';
import { FrameReader } from '../frames/frame-reader.js';
import { MalformedFrameError, Method } from '../frames/protocol.js';
import type { ReceivedProperties } from '../frames/read-properties.js';
import { writeAck, writePublish } from '../frames/write-frames.js';
import type { Message, OutgoingMessage } from '../message/message.js';
import { ignore } from '../util/async.js';
import { SocketWriter } from './connection/socket-writer.js';

/** Where amqplib puts the frames that it has encoded for a channel. */
interface ChannelBuffer {
  write(frame: Buffer): boolean;
  end(): void;
}

interface ConnectionInternals extends EventEmitter {
  readonly stream: Duplex;
  readonly frameMax: number;
  readonly channels: readonly ({
    readonly channel: { onBufferDrain?(): void };
    buffer: ChannelBuffer;
  } | null)[];
  readonly unparsed: { readonly bytes: Buffer; append(bytes: Buffer): void; keepOnly(rest: Buffer): void };
  /** amqplib's heartbeat timers read and clear these two. */
  sentSinceLastCheck: boolean;
  recvSinceLastCheck: boolean;
  /** Decodes the frame that is in `unparsed`. */
  recvFrame(): object;
  accept(frame: object): void;
  freshChannel(channel: EventEmitter, options: unknown): number;
  /** amqplib replaces both `send` methods with functions that throw once the connection starts to close. */
  sendMethod(channel: number, method: number, fields: { deliveryTag: number; multiple: boolean }): boolean;
  sendMessage(channel: number, method: number, message: OutgoingMessage): boolean;
}

interface ChannelInternals {
  readonly connection: ConnectionInternals;
  sendMessage(message: OutgoingMessage): boolean;
}

const writers = new WeakMap<object, SocketWriter>();

/** Call it before the first channel is opened. From then on, publish with `sendMessage`, not `channel.publish`. */
export function useOwnFrames(model: ChannelModel): void {
  const connection = model.connection as unknown as ConnectionInternals;
  replaceReading(connection);
  replaceWriting(connection);
}

/** Returns false if the socket is full. Throws if the channel is closing, or the message cannot be encoded. */
export function sendMessage(channel: Channel, message: OutgoingMessage): boolean {
  return (channel as unknown as ChannelInternals).sendMessage(message);
}

/** Writes the buffered frames now instead of at the end of this turn. Returns false if the socket is full. */
export function flushFrames(channel: Channel): boolean {
  return writers.get((channel as unknown as ChannelInternals).connection)!.flush();
}

/** Converts a delivery or a return. amqplib has put its frames together, and passed our properties through. */
export function toMessage({ content, properties }: DriverMessage): Message {
  const received = properties as unknown as ReceivedProperties;
  return { content, properties: received.decoded, encodedProperties: received };
}

function replaceReading(connection: ConnectionInternals): void {
  const { stream, unparsed } = connection;
  const reader = new FrameReader();
  const receive = (chunk: Buffer): void => {
    connection.recvSinceLastCheck = true;
    reader.push(chunk);
    try {
      for (let frame; (frame = reader.next());) {
        if (frame instanceof Uint8Array) passToAmqplib(connection, frame);
        else connection.accept(frame);
      }
    } catch (error) {
      // amqplib then closes the connection, and accepts no more frames.
      connection.emit('frameError', error);
    }
  };

  const leftFromHandshake = unparsed.bytes;
  unparsed.keepOnly(Buffer.alloc(0));
  receive(leftFromHandshake);
  // With `readable`, which amqplib uses, Node copies chunks together and stops reading after each large one.
  stream.removeAllListeners('readable').on('data', receive).resume();
}

/** amqplib's own errors say little, such as "reply is not a function" for a reply that nothing has asked for. */
function passToAmqplib(connection: ConnectionInternals, frame: Buffer): void {
  connection.unparsed.append(frame);
  try {
    connection.accept(connection.recvFrame());
  } catch (cause) {
    const problem = `the frame that starts with 0x${frame.toString('hex', 0, 11)} is invalid or unexpected`;
    throw new MalformedFrameError(problem, { cause });
  }
}

function replaceWriting(connection: ConnectionInternals): void {
  const writer = new SocketWriter(connection.stream);
  writers.set(connection, writer);
  const bufferWith = (flush: () => boolean): ChannelBuffer => ({
    write(frame: Buffer): boolean {
      writer.output.bytes(frame);
      return flush();
    },
    end: ignore,
  });
  const flushSoon = (): boolean => {
    connection.sentSinceLastCheck = true;
    return writer.flushSoon();
  };

  // amqplib ends the socket right after it has written `connection.close-ok` on channel 0.
  connection.channels[0]!.buffer = bufferWith(() => writer.flush());
  const freshChannel = connection.freshChannel.bind(connection);
  connection.freshChannel = (channel, options): number => {
    // These listeners serve amqplib's `publish`, which we do not use. A huge delivery tag would make them hang.
    channel.removeAllListeners('ack').removeAllListeners('nack');
    const number = freshChannel(channel, options);
    connection.channels[number]!.buffer = bufferWith(flushSoon);
    return number;
  };

  const sendOtherMethod = connection.sendMethod.bind(connection);
  connection.sendMethod = (channel, method, fields): boolean => {
    if (method !== Method.ack) return sendOtherMethod(channel, method, fields);
    writeAck(writer.output, channel, fields.deliveryTag, fields.multiple);
    return flushSoon();
  };
  connection.sendMessage = (channel, _, message): boolean => {
    writePublish(writer.output, channel, message, connection.frameMax);
    return flushSoon();
  };

  connection.stream.on('drain', () => {
    for (const entry of connection.channels) entry?.channel.onBufferDrain?.();
  });
}
