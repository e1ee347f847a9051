import type { ServerResponse } from 'node:http';
import type { ResponseLine } from '../api-types.js';

const UPDATE_INTERVAL = 150;

/** Proxies close a response that stays silent, as one does while it waits for another reader. */
const KEEP_ALIVE_INTERVAL = 10_000;

/** Writes a response as lines of JSON. An update replaces the one before it, so a slow page makes none pile up. */
export class LineWriter {
  private readonly timer = setInterval(() => this.flush(), UPDATE_INTERVAL).unref();
  private pending: unknown;
  private lastWriteAt = performance.now();

  constructor(private readonly response: ServerResponse) {
    response
      .setHeader('content-type', 'application/x-ndjson; charset=utf-8')
      .setHeader('x-accel-buffering', 'no');
  }

  readonly update = (update: unknown): void => {
    this.pending = update;
  };

  write(line: ResponseLine): void {
    this.lastWriteAt = performance.now();
    this.response.write(`${JSON.stringify(line)}\n`);
  }

  /** The status is only sent if no line has been written yet. */
  end(status: number, line: ResponseLine): void {
    clearInterval(this.timer);
    if (!this.response.headersSent) this.response.statusCode = status;
    this.response.end(`${JSON.stringify(line)}\n`);
  }

  private flush(): void {
    if (this.response.writableNeedDrain || this.response.destroyed) return;
    if (this.pending === undefined && performance.now() - this.lastWriteAt < KEEP_ALIVE_INTERVAL) return;
    this.write({ update: this.pending });
    this.pending = undefined;
  }
}
