export interface Cost {
  readonly milliseconds: number;
  /** User and system time of all threads of this process. */
  readonly cpuMilliseconds: number;
}

/** Starts measuring elapsed and CPU time, and returns a function that reads both. */
export function stopwatch(): () => Cost {
  const cpu = process.cpuUsage();
  const start = performance.now();
  return (): Cost => {
    const { user, system } = process.cpuUsage(cpu);
    return { milliseconds: performance.now() - start, cpuMilliseconds: (user + system) / 1000 };
  };
}

/** Computes a percentile with the nearest-rank method. */
export function percentile(values: readonly number[], percent: number): number {
  const rank = Math.max(Math.ceil((values.length * percent) / 100), 1);
  return values.toSorted((a, b) => a - b)[rank - 1] ?? NaN;
}

export function median(values: readonly number[]): number {
  return percentile(values, 50);
}

/** Formats a number to three significant digits, since repeated runs do not agree on more. */
export function rounded(value: number): string {
  return value.toLocaleString('en-US', { maximumSignificantDigits: 3 });
}

export function times(ratio: number): string {
  return `${ratio.toFixed(2)}×`;
}

/** Formats a Markdown table whose first row is the header. */
export function table([head = [], ...rows]: readonly (readonly string[])[]): string {
  const all = [head, head.map(() => '---'), ...rows];
  const widths = head.map((_, column) => Math.max(...all.map((row) => row[column]?.length ?? 0)));
  return all.map((row) => `| ${row.map((cell, at) => cell.padEnd(widths[at]!)).join(' | ')} |`).join('\n');
}
