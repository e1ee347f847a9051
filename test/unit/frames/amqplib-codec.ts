// amqplib's own encoder and decoder, which the tests compare ours with. The package does not export them.
import { createRequire } from 'node:module';

const inAmqplib = createRequire(createRequire(import.meta.url).resolve('amqplib'));

export const defs = inAmqplib('./lib/defs.js');
export const { Connection } = inAmqplib('./lib/connection.js');
export const { ChannelModel } = inAmqplib('./lib/channel_model.js');
const { parseFrame, decodeFrame, makeBodyFrame } = inAmqplib('./lib/frame.js');

export function decodeWithAmqplib(bytes: Buffer) {
  const frames = [];
  for (let frame, rest = bytes; (frame = parseFrame(rest)); rest = frame.rest)
    frames.push(decodeFrame(frame));
  return frames;
}

export function bodyFrames(channel: number, content: Buffer, bytesPerFrame: number): Buffer[] {
  return Array.from({ length: Math.ceil(content.length / bytesPerFrame) }, (_, index) =>
    makeBodyFrame(channel, content.subarray(index * bytesPerFrame, (index + 1) * bytesPerFrame)),
  );
}
