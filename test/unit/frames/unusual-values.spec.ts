// Values that the frame code lets through, and that the code above it must also be able to take.
import { describe, expect, it, vi } from 'vitest';
import type { AdminClient } from '../../../src/admin/admin-client.js';
import { exactCopy } from '../../../src/admin/readers/exact-copy.js';
import { ConfirmTracker } from '../../../src/amqp/publish/confirm-tracker.js';
import { Terminal } from '../../../src/cli/terminal.js';
import { ByteWriter } from '../../../src/frames/byte-writer.js';
import { writePublish } from '../../../src/frames/write-frames.js';
import { HeaderPropagation } from '../../../src/message/header-propagation.js';
import type { MessageHeaders, OutgoingMessage } from '../../../src/message/message.js';
import { VirtualClock } from '../../../src/testing/virtual-clock.js';
import { withOriginalKeys } from '../../../src/topology/republish-to-queue.js';
import { PublishBuffer } from '../../../src/transport/publish-buffer.js';
import { onlyHeaders, short, tagged, uint32 } from './arbitraries.js';
import { readFrames, receive } from './read.js';

const withHeaders = (headers: MessageHeaders): OutgoingMessage => ({
  exchange: 'events',
  routingKey: 'key',
  mandatory: true,
  content: Buffer.from('1'),
  properties: { headers },
});

/** A delivery whose header `deep` holds arrays that are nested deeper than the call stack. */
function deeplyNested(depth = 20_000): OutgoingMessage {
  const levels = Array.from({ length: depth }, (_, level) => tagged('A', uint32(5 * (depth - 1 - level))));
  const encodedProperties = receive(onlyHeaders(Buffer.concat([short('deep'), ...levels])));
  return { ...withHeaders(encodedProperties.decoded.headers), encodedProperties };
}

function overTheWire(message: OutgoingMessage): OutgoingMessage {
  const writer = new ByteWriter();
  writePublish(writer, 1, message, 131_072);
  const { fields } = readFrames([writer.written()])[1];
  return { ...message, properties: fields.decoded, encodedProperties: fields };
}

describe('a return is matched to its publish', () => {
  function returnSecond(...messages: OutgoingMessage[]) {
    const limits = { maxPending: 10, maxPendingBytes: 10 };
    const buffer = new PublishBuffer(limits, () => '', new VirtualClock(() => {}));
    const tracker = new ConfirmTracker(() => {});
    const publishes = messages.map((message) => buffer.add({ message, bytes: 0 }, { timeout: 1000 }));
    for (const publish of publishes) publish.moveTo(tracker);
    return publishes.indexOf(tracker.takeReturned(overTheWire(messages[1]))!);
  }

  it.each([
    [1n, 2n],
    [2n ** 53n, 2n ** 53n + 1n],
    [{ id: 1n }, { id: 2n }],
  ])('if only a bigint header tells them apart: %#', (first, second) => {
    expect(returnSecond(withHeaders({ id: first }), withHeaders({ id: second }))).toBe(1);
  });

  it('if it is a copy with deeply nested headers', () => {
    expect(returnSecond(deeplyNested(19_999), deeplyNested())).toBe(1);
  });
});

it('finds the propagated headers that a batch shares, however deeply they are nested', () => {
  const propagation = new HeaderPropagation(['deep']);
  const shared = (...batch: OutgoingMessage[]) =>
    propagation.whileHandling(
      batch.map(({ properties }) => properties),
      () => Object.keys(propagation.current()),
    );

  expect(shared(deeplyNested(), deeplyNested())).toEqual(['deep']);
  expect(shared(deeplyNested(), deeplyNested(19_999))).toEqual([]);
});

it.each<[string, (terminal: Terminal, item: object) => unknown]>([
  ['a result', (terminal, item) => terminal.json([item])],
  ['a streamed list', (terminal, item) => terminal.jsonArray(async (add) => add(() => item))],
])('prints a bigint header and a deeply nested one in %s with --json', async (_, print) => {
  let output = '';
  const write = vi.spyOn(process.stdout, 'write').mockImplementation((text) => !!(output += String(text)));
  try {
    await print(new Terminal(true), { id: 2n ** 53n + 1n, ...deeplyNested().properties.headers });
  } finally {
    write.mockRestore();
  }

  const [{ id, deep }] = JSON.parse(output);
  expect([id, deep.flat(Infinity)]).toEqual(['9007199254740993', ['(nested too deeply)']]);
});

it('can write the copy of a message whose routing key grew beyond 255 bytes when it was decoded', () => {
  const routingKey = Buffer.alloc(100, 0xff).toString();
  const message = withHeaders({});
  const moved = exactCopy({ frameBytes: 131_072 } as AdminClient, message, { exchange: '', routingKey });
  const replayed = withOriginalKeys({ message, needs: [] }, routingKey);

  for (const copy of [moved, replayed]) expect(overTheWire(copy.message).routingKey).toBe('?'.repeat(100));
});
