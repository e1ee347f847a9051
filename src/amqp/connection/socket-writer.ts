import type { Writable } from 'node:stream';
import { ByteWriter } from '../../frames/byte-writer.js';

/** Once this much is buffered it is written at once, so that a full socket is noticed in the middle of a burst. */
const FLUSH_BYTES = 64 * 1024;

/** A buffer that grew beyond this for a large message is not kept. */
const MAX_KEPT_BYTES = 512 * 1024;

/** Taken at load, as amqplib does, so that the fake timers of an app's tests do not stop the connection for good. */
const afterThisTurn = setImmediate;

/**
 * Collects the frames of all channels of a connection, and writes them to the socket in that order, in one system
 * call for each turn of the event loop. So a close never overtakes an ack, and a new channel never overtakes the last
 * frames of a closed channel that had the same number.
 */
export class SocketWriter {
  /** Append whole frames only, and then call `flushSoon` or `flush`. */
  readonly output: ByteWriter = new ByteWriter(FLUSH_BYTES);
  private isScheduled = false;

  constructor(private readonly socket: Writable) {}

  /** Returns false if the socket is full. It then emits `drain` when it has room again. */
  flushSoon(): boolean {
    if (this.output.length >= FLUSH_BYTES) return this.flush();
    if (!this.isScheduled) {
      this.isScheduled = true;
      afterThisTurn(() => {
        this.isScheduled = false;
        this.flush();
      });
    }
    return !this.socket.writableNeedDrain;
  }

  /** Returns false if the socket is full. */
  flush(): boolean {
    const { output, socket } = this;
    if (output.length > 0 && socket.writable) socket.write(output.written());
    // The memory is reused only if the socket has finished with it. Otherwise writing goes on after the bytes it holds.
    if (output.buffer.length > MAX_KEPT_BYTES) output.buffer = Buffer.alloc(0);
    else if (socket.writableLength > 0) output.buffer = output.buffer.subarray(output.length);
    output.length = 0;
    return !socket.writableNeedDrain;
  }
}
