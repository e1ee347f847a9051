// Random AMQP input. The bytes are put together here, independently of both codecs, so that they can hold what
// neither would write: every field type, text that is not UTF-8, and repeated names.
import fc from 'fast-check';
import { bodyFrames, defs } from './amqplib-codec.js';

export const uint32 = (value: number) => Buffer.from([value >>> 24, value >>> 16, value >>> 8, value]);
export const short = (bytes: Buffer | string) =>
  Buffer.concat([Buffer.of(Buffer.byteLength(bytes)), Buffer.from(bytes)]);
export const long = (bytes: Buffer) => Buffer.concat([uint32(bytes.length), bytes]);
export const tagged = (tag: string, bytes: Buffer) => Buffer.concat([Buffer.from(tag), bytes]);

export const frame = (type: number, channel: number, payload: Buffer) =>
  Buffer.concat([Buffer.of(type, channel >> 8, channel), long(payload), Buffer.of(0xce)]);

export const headerFrame = (channel: number, bodySize: number, properties: Buffer) =>
  frame(2, channel, Buffer.concat([Buffer.of(0, 60, 0, 0), uint32(0), uint32(bodySize), properties]));

/** The encoded properties of a message that has only these entries in its headers. */
export const onlyHeaders = (...entries: Buffer[]) =>
  Buffer.concat([Buffer.of(0x20, 0), long(Buffer.concat(entries))]);

const bytes = (minLength: number, maxLength: number) =>
  fc.uint8Array({ minLength, maxLength }).map((array) => Buffer.from(array));

export const text = fc.oneof(
  fc.string({ maxLength: 60, size: 'max' }),
  fc.string({ unit: 'binary', maxLength: 30 }),
  fc.constantFrom('', '!', '__proto__', 'constructor', '7', '\uFEFFa', '\uFFFD'),
);

const textBytes = fc.oneof(
  text.map((value) => Buffer.from(value)),
  bytes(0, 255),
);

export const FIXED_SIZES = {
  t: 1,
  V: 0,
  b: 1,
  B: 1,
  s: 2,
  u: 2,
  I: 4,
  i: 4,
  l: 8,
  L: 8,
  f: 4,
  d: 8,
  D: 5,
  T: 8,
};

const { entries } = fc.letrec<{ value: Buffer; entries: Buffer[] }>((tie) => ({
  value: fc.oneof(
    { maxDepth: 3 },
    ...Object.entries(FIXED_SIZES).map(([tag, size]) => bytes(size, size).map((value) => tagged(tag, value))),
    textBytes.map((value) => tagged('S', long(value))),
    bytes(0, 40).map((value) => tagged('x', long(value))),
    fc.array(tie('value'), { maxLength: 4 }).map((items) => tagged('A', long(Buffer.concat(items)))),
    tie('entries').map((inner) => tagged('F', long(Buffer.concat(inner)))),
  ),
  entries: fc.array(
    fc.tuple(textBytes, tie('value')).map(([name, value]) => Buffer.concat([short(name), value])),
    { maxLength: 6 },
  ),
}));

const maybe = <T>(arbitrary: fc.Arbitrary<T>) => fc.option(arbitrary, { nil: undefined, freq: 2 });
const shortText = () => maybe(textBytes.map(short));

/** Encoded properties, with their parts: the entries of the headers, and each other property in the order of its flag. */
export const encodedProperties = fc
  .record({
    before: fc.tuple(shortText(), shortText()),
    headers: maybe(entries),
    after: fc.tuple(
      maybe(bytes(1, 1)),
      maybe(bytes(1, 1)),
      ...Array.from({ length: 4 }, shortText),
      maybe(bytes(8, 8)),
      ...Array.from({ length: 4 }, shortText),
    ),
  })
  .map(({ before, headers, after }) => {
    const fields = [...before, headers && long(Buffer.concat(headers)), ...after];
    const flags = fields.reduce((all, field, index) => (field ? all | (0x8000 >> index) : all), 0);
    const all = Buffer.concat([Buffer.of(flags >> 8, flags), ...fields.filter((field) => !!field)]);
    return { before, headers, after, all };
  });

const deliveryTag = fc.maxSafeNat();
const address = { exchange: text, routingKey: text };

export const CONSUMER_TAG = 'consumer';

/** What a broker may send on a channel: whole messages, confirms, and frames that are left to amqplib. */
export function brokerFrames(channel: number) {
  const method = (id: number) => (fields: object) => defs.encodeMethod(id, channel, fields) as Buffer;
  const start = fc.oneof(
    fc
      .record({ consumerTag: fc.constant(CONSUMER_TAG), deliveryTag, redelivered: fc.boolean(), ...address })
      .map(method(defs.BasicDeliver)),
    fc.record({ replyCode: fc.nat(999), replyText: text, ...address }).map(method(defs.BasicReturn)),
  );
  const message = fc
    .tuple(start, encodedProperties, bytes(0, 100), fc.integer({ min: 1, max: 120 }))
    .map(([first, { all }, content, bytesPerFrame]) =>
      Buffer.concat([
        first,
        headerFrame(channel, content.length, all),
        ...bodyFrames(channel, content, bytesPerFrame),
      ]),
    );
  const confirm = fc.record({ deliveryTag, multiple: fc.boolean(), requeue: fc.constant(false) });
  const other = fc.oneof(
    confirm.map(method(defs.BasicAck)),
    confirm.map(method(defs.BasicNack)),
    fc.constant(frame(8, 0, Buffer.alloc(0))),
    text.map((reason) => defs.encodeMethod(defs.ConnectionBlocked, 0, { reason }) as Buffer),
  );
  return fc
    .array(fc.oneof(message, other), { minLength: 1, maxLength: 4 })
    .map((frames) => Buffer.concat(frames));
}
