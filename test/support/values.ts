export function range(length: number, from = 0) {
  return Array.from({ length }, (_, index) => from + index);
}

export function sorted(numbers: Iterable<number>) {
  return [...numbers].toSorted((a, b) => a - b);
}

export function fail(): never {
  throw new Error('The database is down');
}

/** The interval between each time and the `nth` time after it. */
export function gaps(times: number[], nth = 1) {
  return times.slice(nth).map((time, index) => time - times[index]!);
}
