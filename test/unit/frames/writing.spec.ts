import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { ByteWriter } from '../../../src/frames/byte-writer.js';
import { writeAck, writePublish } from '../../../src/frames/write-frames.js';
import { writeProperties } from '../../../src/frames/write-properties.js';
import { bodyFrames, defs } from './amqplib-codec.js';
import { encodedProperties, long, onlyHeaders, short, tagged, text, uint32 } from './arbitraries.js';
import { receive } from './read.js';

const name = text.filter((key) => key !== '!');
const powerOfTwo = fc.tuple(fc.nat(64), fc.constantFrom(-1, 0, 1), fc.constantFrom(-1, 1));

const { table } = fc.letrec<{ value: unknown; table: Record<string, unknown> }>((tie) => ({
  value: fc.oneof(
    { maxDepth: 3 },
    text,
    fc.constantFrom(true, false, null, 'half of a pair: \uD83D'),
    fc.double({ noNaN: true, noDefaultInfinity: true }),
    powerOfTwo.map(([bits, step, sign]) => sign * (2 ** bits + step)),
    fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n),
    fc.uint8Array().map((array) => Buffer.from(array)),
    fc.oneof(fc.maxSafeNat(), fc.constant(2 ** 64)).map((value) => ({ '!': 'timestamp', value })),
    fc.record({ places: fc.nat(255), digits: fc.nat() }).map((value) => ({ '!': 'decimal', value })),
    text.map((value) => ({ '!': 'table', value: { '!': value } })),
    fc.array(tie('value'), { maxLength: 4 }),
    tie('table'),
  ),
  table: fc.dictionary(name, tie('value'), { maxKeys: 5 }),
}));

const texts =
  'contentType contentEncoding correlationId replyTo expiration messageId type userId appId'.split(' ');

const message = fc.record({
  exchange: text,
  routingKey: text,
  mandatory: fc.boolean(),
  content: fc
    .tuple(fc.constantFrom(0, 1, 250, 8183, 8184, 8185, 20_000), text)
    .map(([size, fill]) => Buffer.alloc(size, `.${fill}`)),
  properties: fc.record(
    {
      headers: table,
      deliveryMode: fc.nat(2),
      priority: fc.nat(255),
      timestamp: fc.maxSafeNat(),
      ...Object.fromEntries(texts.map((key) => [key, text])),
    },
    { requiredKeys: ['headers'] },
  ),
});

/** amqplib takes a bigint only with its type named. */
function forAmqplib(value: unknown): unknown {
  if (typeof value === 'bigint') return { '!': 'long', value };
  if (Array.isArray(value)) return value.map(forAmqplib);
  if (typeof value !== 'object' || value === null || Buffer.isBuffer(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, forAmqplib(item)]));
}

/** A writer whose memory holds other bytes, as the reused buffer of a connection does. */
function usedWriter(capacity = 64) {
  const writer = new ByteWriter(capacity);
  writer.buffer.fill(0xaa);
  return writer;
}

const plain = { exchange: '', routingKey: 'q', mandatory: true, content: Buffer.from('x') };

describe('the frame writer writes the same bytes as amqplib', () => {
  it('for a publish', () => {
    const property = fc.property(message, fc.nat(65_535), fc.nat(30_000), (each, channel, capacity) => {
      const writer = usedWriter(capacity);
      writePublish(writer, channel, each, 8192);
      const expected = Buffer.concat([
        defs.encodeMethod(defs.BasicPublish, channel, each),
        defs.encodeProperties(
          defs.BasicProperties,
          channel,
          each.content.length,
          forAmqplib(each.properties),
        ),
        ...bodyFrames(channel, each.content, 8192 - 8),
      ]);
      expect(writer.written().toString('hex')).toBe(expected.toString('hex'));
    });
    fc.assert(property, { seed: 3, numRuns: 1000 });
  });

  it('for an ack', () => {
    const property = fc.property(fc.maxSafeNat(), fc.boolean(), (deliveryTag, multiple) => {
      const writer = usedWriter();
      writeAck(writer, 513, deliveryTag, multiple);
      expect(writer.written()).toEqual(defs.encodeMethod(defs.BasicAck, 513, { deliveryTag, multiple }));
    });
    fc.assert(property, { seed: 4 });
  });
});

it.each([
  ['headers beyond frame_max', { headers: { large: 'x'.repeat(5000) } }, /frame_max \(4096 bytes\)/],
  ['an id of 256 bytes', { headers: {}, messageId: 'é'.repeat(128) }, /longer than 255 bytes/],
  ['a function in a header', { headers: { a: [() => 1] } }, /no type for a header that holds function/],
])('writes no part of a message with %s', (_, properties, problem) => {
  const writer = usedWriter();
  writeAck(writer, 1, 1, false);
  const before = Buffer.from(writer.written());

  expect(() => writePublish(writer, 1, { ...plain, properties }, 4096)).toThrow(problem);

  expect(writer.written()).toEqual(before);
});

describe('a copy', () => {
  function copy(bytes: Buffer, change: (properties: any) => object = () => ({})) {
    const received = receive(bytes);
    const writer = usedWriter();
    const properties = { ...received.decoded, ...change(received.decoded) };
    writeProperties(writer, { content: plain.content, properties, encodedProperties: received });
    return writer.written();
  }

  it('has each header and each property byte for byte', () => {
    const property = fc.property(encodedProperties, ({ before, headers = [], after, all }) => {
      const written = copy(all);
      const [head, tail] = [before, after].map((fields) => Buffer.concat(fields.filter((field) => !!field)));
      const entries = written.subarray(2 + head.length + 4, written.length - tail.length);

      expect(written.readUInt16BE(0)).toBe(all.readUInt16BE(0) | 0x2000);
      expect(written.subarray(2)).toEqual(Buffer.concat([head, long(entries), tail]));
      // The order of headers may change: an object lists keys that look like numbers first.
      expect(entries).toHaveLength(Buffer.concat(headers).length);
      expect(headers.filter((entry) => !entries.includes(entry))).toEqual([]);
    });
    fc.assert(property, { seed: 5, numRuns: 500 });
  });

  const int32 = (key: string, value: number) => Buffer.concat([short(key), tagged('I', uint32(value))]);
  const int8 = (key: string, value: number) => Buffer.concat([short(key), tagged('b', Buffer.of(value))]);

  it('has the new value of a header that was changed, added or removed', () => {
    const original = onlyHeaders(int32('kept', 1), int32('changed', 2), int32('removed', 3));

    const written = copy(original, () => ({ headers: { kept: 1, changed: 5, added: 3 } }));

    expect(written).toEqual(onlyHeaders(int32('kept', 1), int8('changed', 5), int8('added', 3)));
  });

  it.each<[string, (headers: any) => unknown]>([
    ['replaces an array', (headers) => (headers.list = ['a', 'b'])],
    ['replaces null', (headers) => (headers.none = 'set')],
    ['adds to an array', (headers) => headers.list.push('b')],
    ['changes a nested value', (headers) => (headers.table.inner.n = 2)],
    ['removes a nested key', (headers) => delete headers.table.inner.n],
    ['changes a Buffer', (headers) => headers.bytes.fill(9)],
  ])('has the new value if the handler %s in the headers that it received', (_, change) => {
    const headers = { list: ['a'], none: null, table: { inner: { n: 1 } }, bytes: Buffer.of(1) };
    const original = usedWriter();
    writeProperties(original, { content: plain.content, properties: { headers } });

    const written = copy(original.written(), (received) => (change(received.headers), {}));

    change(headers);
    expect(receive(written).decoded.headers).toEqual(headers);
  });

  it("does not repeat a header of the module's, by which the delay ladder would route it", () => {
    const original = onlyHeaders(int32('x-warren-delay-0', 9), int32('x-warren-delay-0', 0));

    expect(copy(original)).toEqual(onlyHeaders(int32('x-warren-delay-0', 0)));
  });
});
