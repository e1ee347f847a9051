import { ByteReader } from '../../../src/frames/byte-reader.js';
import { FrameReader } from '../../../src/frames/frame-reader.js';
import { ReceivedProperties } from '../../../src/frames/read-properties.js';

/** Every frame that a new reader makes of these chunks. */
export function readFrames(chunks: readonly Buffer[]) {
  const reader = new FrameReader();
  const frames: any[] = [];
  for (const chunk of chunks) {
    reader.push(chunk);
    for (let frame; (frame = reader.next());) frames.push(frame);
  }
  return frames;
}

export const receive = (properties: Buffer) => new ReceivedProperties(new ByteReader(properties));

export const splitAt = (bytes: Buffer, offsets: readonly number[]) =>
  [0, ...offsets].map((start, index) => bytes.subarray(start, offsets[index]));
