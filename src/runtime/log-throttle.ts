import type { Clock } from '../util/clock.js';

const WINDOW_MS = 10_000;
const LINES_PER_WINDOW = 10;

interface Window {
  lines: number;
  readonly close: () => void;
}

/** Lets through the first lines on a subject, and in a storm sums up the rest, once in each window. */
export class LogThrottle {
  private readonly windows = new Map<string, Window>();

  constructor(
    private readonly clock: Clock,
    private readonly summarise: (line: string) => void,
  ) {}

  /** `subject` is a plural, such as `parked messages of queue "orders"`. */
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
        if (suppressed > 0) this.summarise(`${suppressed} more ${subject} were not logged one by one`);
      },
    };
    const cancel = this.clock.after(WINDOW_MS, window.close);
    this.windows.set(subject, window);
    return window;
  }
}
