const UNITS = [
  ['day', 86_400_000],
  ['hour', 3_600_000],
  ['minute', 60_000],
  ['second', 1000],
] as const;

export function number(value: number | undefined): string {
  return value === undefined ? '–' : value.toLocaleString('en');
}

export function plural(count: number, noun: string): string {
  return `${number(count)} ${noun}${count === 1 ? '' : 's'}`;
}

export function duration(milliseconds: number): string {
  const [unit, length] = UNITS.find(([, each]) => milliseconds >= each * 0.99) ?? UNITS[3];
  return plural(Math.round(milliseconds / length), unit);
}

export function relativeTime(at: number): string {
  const distance = at - Date.now();
  if (Math.abs(distance) < 2000) return 'just now';
  return distance > 0 ? `in ${duration(distance)}` : `${duration(-distance)} ago`;
}

export function exactTime(at: number): string {
  return new Date(at).toLocaleString(undefined, { dateStyle: 'medium', timeStyle: 'long' });
}

export function bytes(size: number): string {
  if (size < 1024) return plural(size, 'byte');
  return size < 1024 ** 2 ? `${(size / 1024).toFixed(1)} KiB` : `${(size / 1024 ** 2).toFixed(1)} MiB`;
}

export function address({ exchange, routingKey }: { exchange: string; routingKey: string }): string {
  return exchange === '' ? `queue ${routingKey}` : `${exchange} → ${routingKey}`;
}
