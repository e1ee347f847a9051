// Feeds damaged broker traffic to a real amqplib connection that reads with our frames, over an in-memory socket.
import { Duplex } from 'node:stream';
import fc from 'fast-check';
import { useOwnFrames } from '../../../src/amqp/amqplib-frames.js';
import { type AckOrNack, ConfirmTracker } from '../../../src/amqp/publish/confirm-tracker.js';
import { ByteWriter } from '../../../src/frames/byte-writer.js';
import { writeProperties } from '../../../src/frames/write-properties.js';
import { ChannelModel, Connection, defs } from './amqplib-codec.js';
import { brokerFrames, CONSUMER_TAG } from './arbitraries.js';
import { receive, splitAt } from './read.js';

/** Lengths, limits, type tags and the end marker: the bytes that a parser makes decisions on. */
const TELLING_BYTES = [0, 1, 2, 3, 8, 0x3c, 0x7f, 0x80, 0xce, 0xff, ...Buffer.from('AFSxlTDV')];

/** The errors of a parser that has read past its input, or failed in a way that nobody planned. */
const UNCLEAR =
  /out of range|outside buffer bounds|Maximum call stack|Cannot read prop|is not a function|allocation/i;

export class Fuzzer {
  readonly counts = { inputs: 0, bytes: 0, messages: 0, errors: 0 };
  /** How often each error came, with its numbers and details removed. */
  readonly errors = new Map<string, number>();
  private readonly samples: Buffer[];
  private state: number;

  constructor(seed: number, sampleCount = 300) {
    this.samples = fc.sample(brokerFrames(1), { seed, numRuns: sampleCount });
    this.state = seed * 2_654_435_761 || 1;
  }

  /** Throws, with the input in hex, if it gave anything other than messages and clear errors. */
  async runOne(): Promise<void> {
    const input = this.damagedInput();
    const cuts = Array.from({ length: this.below(4) }, () => this.below(input.length));
    try {
      await this.feed(
        splitAt(
          input,
          cuts.toSorted((a, b) => a - b),
        ),
      );
    } catch (cause) {
      throw new Error(`Failed on ${input.toString('hex')}, cut at [${cuts.join()}]`, { cause });
    }
    this.counts.inputs++;
    this.counts.bytes += input.length;
  }

  async feed(chunks: Buffer[]): Promise<void> {
    const messages: any[] = [];
    const errors: Error[] = [];
    const socket = await openChannel(
      (message) => messages.push(message),
      (error) => errors.push(error),
    );
    for (const chunk of chunks) socket.emit('data', chunk);
    for (const { properties } of messages) checkCopy(properties);
    for (const error of errors) {
      if (UNCLEAR.test(error.message)) throw error;
      const kind = error.message
        .replace(/0x\w+|\d+/g, 'N')
        .replace(/([{<"]|(?<=^Unknown consumer)).*/s, '')
        .slice(0, 110);
      this.errors.set(kind, (this.errors.get(kind) ?? 0) + 1);
    }
    this.counts.messages += messages.length;
    this.counts.errors += errors.length;
  }

  private damagedInput(): Buffer {
    let input = Buffer.from(this.samples[this.below(this.samples.length)]);
    for (let left = 1 + this.below(4); left > 0; left--) {
      const at = this.below(input.length);
      const other = this.samples[this.below(this.samples.length)];
      const kind = this.below(16);
      if (kind < 5) input[at] = this.below(256);
      else if (kind < 10) input[at] = TELLING_BYTES[this.below(TELLING_BYTES.length)];
      else if (kind < 12) input[at] += this.below(2) ? 1 : -1;
      else if (kind < 13) input.fill(0xff, at, Math.min(at + 4, input.length));
      else if (kind < 14) other.copy(input, at, this.below(other.length));
      else if (kind < 15) input = Buffer.concat([input.subarray(0, at), other]);
      else input = Buffer.concat([input.subarray(0, at), input.subarray(this.below(input.length))]);
    }
    return input;
  }

  /** A xorshift generator, so that a seed always gives the same inputs. */
  private below(limit: number): number {
    this.state ^= this.state << 13;
    this.state ^= this.state >>> 17;
    this.state ^= this.state << 5;
    return (this.state >>> 0) % Math.max(limit, 1);
  }
}

/** Whatever was accepted must also be possible to copy, and the copy must be readable. */
function checkCopy(received: ReturnType<typeof receive>): void {
  const writer = new ByteWriter();
  writeProperties(writer, {
    content: Buffer.alloc(0),
    properties: received.decoded,
    encodedProperties: received,
  });
  const names = ({ decoded }: typeof received) => JSON.stringify(Object.keys(decoded.headers));
  if (names(receive(writer.written())) !== names(received)) throw new Error('The copy has other headers');
}

/** Plays the broker's part until channel 1 is open and has a consumer. */
async function openChannel(onMessage: (message: object) => void, onError: (error: Error) => void) {
  const socket = new Duplex({ read() {}, write: (_chunk, _encoding, done) => done() });
  const answer = (channel: number, id: number, fields: object) =>
    socket.push(defs.encodeMethod(id, channel, fields));
  const connection = new Connection(socket);
  const model = new ChannelModel(connection).on('error', onError);
  const login = { mechanism: 'PLAIN', response: Buffer.alloc(0), locale: 'en', virtualHost: '/' };
  const limits = { channelMax: 1, frameMax: 4096, heartbeat: 0 };
  const mechanisms = Buffer.from('PLAIN');

  answer(0, defs.ConnectionStart, { serverProperties: {}, mechanisms, locales: Buffer.from('en') });
  answer(0, defs.ConnectionTune, limits);
  answer(0, defs.ConnectionOpenOk, {});
  await new Promise((opened) => connection.open({ ...login, ...limits, clientProperties: {} }, opened));
  useOwnFrames(model);
  const opening = model.createChannel();
  await Promise.resolve();
  socket.emit('data', defs.encodeMethod(defs.ChannelOpenOk, 1, { channelId: Buffer.alloc(0) }));
  const channel = (await opening).on('error', onError).on('return', onMessage);
  const unconfirmed = new ConfirmTracker(() => {});
  for (const event of ['ack', 'nack'])
    channel.on(event, (answer: AckOrNack) => unconfirmed.answer(answer, () => {}));
  channel.registerConsumer(CONSUMER_TAG, (message: object | null) => message && onMessage(message));
  return socket;
}
