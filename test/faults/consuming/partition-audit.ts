/**
 * Checks the lines that the instances of a partitioned queue write, in the order of writing. A line is `start`, `fail`
 * or `done` with an instance, a key and the message's position in that key, or `step` with the test's next step.
 */
export class PartitionAudit {
  /** Messages that have been handled, each counted once. */
  handled = 0;
  failed = 0;
  readonly byInstance: Record<string, number> = {};
  /** The lines that started a message before the previous one of its key was done. */
  readonly skippedAhead: string[] = [];
  /** By step: how often a message was handled again, and how often two handlers ran for one key at the same time. */
  readonly repeats: Record<string, number> = {};
  readonly overlaps: Record<string, number> = {};
  private step = 'start';
  private readonly nextPosition = new Map<string, number>();
  private readonly running = new Map<string, { instance: string; wasOverlapped: boolean }[]>();

  read(line: string) {
    if (line.startsWith('step ')) return void (this.step = line.slice(5));
    const [what, instance, key, position] = line.split(' ') as [string, string, string, string];
    const next = this.nextPosition.get(key) ?? 0;
    const runs = this.running.get(key) ?? [];
    this.running.set(key, runs);

    if (what === 'start') {
      if (Number(position) > next) this.skippedAhead.push(`${this.step}: ${line}, before ${next}`);
      for (const run of runs) run.wasOverlapped = true;
      return void runs.push({ instance, wasOverlapped: false });
    }
    // An overlap counts when the earlier handler ends, because one whose process was killed never does.
    const [run] = runs.splice(
      runs.findIndex((each) => each.instance === instance),
      1,
    );
    if (run!.wasOverlapped) increase(this.overlaps, this.step);
    if (what === 'fail') return void (this.failed += 1);
    increase(this.byInstance, instance);
    if (Number(position) < next) return increase(this.repeats, this.step);
    this.nextPosition.set(key, Number(position) + 1);
    this.handled++;
  }
}

function increase(counts: Record<string, number>, name: string) {
  counts[name] = (counts[name] ?? 0) + 1;
}
