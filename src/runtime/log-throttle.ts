import { inCleanAsyncContext } from '../util/async-context.js';
import type { Clock } from '../util/clock.js';

const WINDOW_MS = 10_000;
const LINES_PER_WINDOW = 10;

interface Window {
  lines: number;
  readonly close: () => void;
}

/** Allows 10 log lines per subject in 10 seconds, and then logs one line with the number that it suppressed. */
export class LogThrottle {
  private readonly windows = new Map<string, Window>();

  constructor(
    private readonly clock: Clock,
    private readonly summarise: (line: string) => void,
  ) {}

  /** `subject` appears in the summary line, so it must be a plural, such as `parked messages of queue "orders"`. */
  allows(subject: string): boolean {
    const window = this.windows.get(subject) ?? this.open(subject);
    return ++window.lines <= LINES_PER_WINDOW;
  }

  flush(): void {
    for (const window of this.windows.values()) window.close();
  }

  private open(subject: string): Window {
    const window: Window = {
      lines: 0,
      close: (): void => {
        cancel();
        this.windows.delete(subject);
        const suppressed = window.lines - LINES_PER_WINDOW;
        if (suppressed <= 0) return;
        // The count is about many messages, so it is not logged in the async context of the first one.
        inCleanAsyncContext(() => this.summarise(`${suppressed} more ${subject} were not logged one by one`));
      },
    };
    const cancel = this.clock.after(WINDOW_MS, window.close);
    this.windows.set(subject, window);
    return window;
  }
}
