export interface Cost {
  readonly milliseconds: number;
  /** User and system time of all threads of this process. */
  readonly cpuMilliseconds: number;
}

/** Starts now, and returns the function that reads it. */
export function stopwatch(): () => Cost {
  const cpu = process.cpuUsage();
  const start = performance.now();
  return (): Cost => {
    const { user, system } = process.cpuUsage(cpu);
    return { milliseconds: performance.now() - start, cpuMilliseconds: (user + system) / 1000 };
  };
}

/** By the nearest rank. */
export function percentile(values: readonly number[], percent: number): number {
  const rank = Math.max(Math.ceil((values.length * percent) / 100), 1);
  return values.toSorted((a, b) => a - b)[rank - 1] ?? NaN;
}

export function median(values: readonly number[]): number {
  return percentile(values, 50);
}

/** To three digits, which is more than runs agree on. */
export function rounded(value: number): string {
  return value.toLocaleString('en-US', { maximumSignificantDigits: 3 });
}

export function times(ratio: number): string {
  return `${ratio.toFixed(2)}×`;
}

/** A Markdown table. The first row is its head. */
export function table([head = [], ...rows]: readonly (readonly string[])[]): string {
  const all = [head, head.map(() => '---'), ...rows];
  const widths = head.map((_, column) => Math.max(...all.map((row) => row[column]?.length ?? 0)));
  return all.map((row) => `| ${row.map((cell, at) => cell.padEnd(widths[at]!)).join(' | ')} |`).join('\n');
}
