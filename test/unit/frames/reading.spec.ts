// Node's comparison is used for headers, since Vitest's takes one named `constructor` for the object's class.
import { deepStrictEqual } from 'node:assert';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { FrameReader } from '../../../src/frames/frame-reader.js';
import { MalformedFrameError } from '../../../src/frames/protocol.js';
import { ReceivedProperties } from '../../../src/frames/read-properties.js';
import { decodeWithAmqplib, defs } from './amqplib-codec.js';
import {
  brokerFrames,
  FIXED_SIZES,
  frame,
  headerFrame,
  long,
  onlyHeaders,
  short,
  tagged,
  uint32,
} from './arbitraries.js';
import { readFrames, receive, splitAt } from './read.js';

const ours = (chunks: Buffer[]) =>
  readFrames(chunks).map((each) => {
    if (Buffer.isBuffer(each)) return decodeWithAmqplib(each)[0];
    return each.fields instanceof ReceivedProperties ? { ...each, fields: each.fields.decoded } : each;
  });

/** Handlers have always been given `headers`, and nothing reads the `requeue` of a broker's nack. */
const amqplibs = (bytes: Buffer) =>
  decodeWithAmqplib(bytes).map((each) => {
    if (each.id === defs.BasicProperties) each.fields.headers ??= {};
    if (each.id === defs.BasicNack) delete each.fields.requeue;
    return each;
  });

describe('the frame reader gives what amqplib gives', () => {
  it('for random frames in random chunks', () => {
    const property = fc.property(brokerFrames(300), fc.array(fc.nat()), (bytes, cuts) => {
      const offsets = cuts.map((cut) => cut % bytes.length).toSorted((a, b) => a - b);
      deepStrictEqual(ours(splitAt(bytes, offsets)), amqplibs(bytes));
    });
    expect(() => fc.assert(property, { seed: 1, numRuns: 500 })).not.toThrow();
  });

  it('for every split into two chunks, and for one byte at a time', () => {
    const property = fc.property(brokerFrames(1), (bytes) => {
      const expected = amqplibs(bytes);
      const offsets = [...bytes.keys()];
      for (const offset of offsets) deepStrictEqual(ours(splitAt(bytes, [offset])), expected);
      deepStrictEqual(ours(splitAt(bytes, offsets)), expected);
    });
    expect(() => fc.assert(property, { seed: 2, numRuns: 12 })).not.toThrow();
  });

  it('for every way to split a short frame', () => {
    const bytes = frame(3, 1, Buffer.from('body'));
    for (let mask = 0; mask < 2 ** bytes.length; mask++) {
      const offsets = [...bytes.keys()].filter((offset) => mask & (1 << offset));
      expect(ours(splitAt(bytes, offsets))).toEqual([{ channel: 1, content: Buffer.from('body') }]);
    }
  });

  it.each(Object.entries(FIXED_SIZES))('for the extreme values of the type %s', (tag, size) => {
    for (const [first, rest] of [
      [0, 0],
      [0xff, 0xff],
      [0x7f, 0xff],
      [0x80, 0],
    ]) {
      const value = tagged(tag, Buffer.alloc(size, rest).fill(first, 0, Math.min(size, 1)));
      const bytes = headerFrame(1, 0, onlyHeaders(short('name'), value));
      expect(ours([bytes])).toEqual(amqplibs(bytes));
    }
  });
});

it('reads headers that are nested deeper than the call stack', () => {
  const depth = 25_000;
  const levels = Array.from({ length: depth }, (_, level) => tagged('A', uint32((depth - level - 1) * 5)));

  let found = 0;
  const { headers } = receive(onlyHeaders(short('deep'), ...levels)).decoded;
  for (let value = headers.deep; Array.isArray(value); value = value[0]) found++;

  expect(found).toBe(depth);
});

it.each([
  [
    'a size beyond the limit',
    Buffer.of(3, 0, 1, 0xff, 0xff, 0xff, 0xff),
    /claims a size of 4294967295 bytes/,
  ],
  ['a wrong end marker', Buffer.of(3, 0, 1, 0, 0, 0, 0, 0), /end marker/],
  ['a method without its id', frame(1, 1, Buffer.of(0)), /longer than/],
  ['a header of another class', frame(2, 1, Buffer.alloc(14)), /class basic/],
  ['an unknown type', headerFrame(1, 0, onlyHeaders(short('a'), Buffer.from('?'))), /unknown type 0x3f/],
  [
    'bytes that claim 4 GiB',
    headerFrame(1, 0, onlyHeaders(short('a'), tagged('x', uint32(-1)))),
    /longer than/,
  ],
  [
    'a value that runs past its array',
    headerFrame(1, 0, onlyHeaders(short('a'), tagged('A', long(Buffer.from('I'))), uint32(0))),
    /longer than/,
  ],
])('refuses %s, and says why', (_, bytes, problem) => {
  expect(() => readFrames([bytes])).toThrow(MalformedFrameError);
  expect(() => readFrames([bytes])).toThrow(problem);
});

it('allocates nothing for a frame that only claims to be large', () => {
  const reader = new FrameReader();
  const before = process.memoryUsage().arrayBuffers;

  reader.push(Buffer.concat([Buffer.of(3, 0, 1), uint32(60 * 2 ** 20), Buffer.alloc(100)]));

  expect(reader.next()).toBeUndefined();
  expect(process.memoryUsage().arrayBuffers - before).toBeLessThan(2 ** 20);
});

it.each([[[]], [[20, 300, 5000]]])(
  'gives each body and binary header its own memory, when cut at %j',
  (cuts) => {
    const message = (fill: number) => [
      headerFrame(1, 50, onlyHeaders(short('key'), tagged('x', long(Buffer.alloc(10, fill))))),
      frame(3, 1, Buffer.alloc(50, fill)),
    ];
    const chunk = Buffer.concat(Array.from({ length: 100 }, (_, index) => message(100 + index)).flat());

    const kept: Buffer[] = readFrames(splitAt(chunk, cuts)).map(
      (each) => each.content ?? each.fields.decoded.headers.key,
    );
    chunk.fill(0);

    expect(kept).toHaveLength(200);
    for (const [index, bytes] of kept.entries()) {
      expect(new Set(bytes)).toEqual(new Set([100 + (index >> 1)]));
      // A body that arrived in parts shares its memory with the 8 bytes of its own frame.
      expect(bytes.buffer.byteLength - bytes.length).toBeOneOf([0, 8]);
    }
  },
);
