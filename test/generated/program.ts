import fc from 'fast-check';

// A program is a random test scenario. Its times are short, in milliseconds, because it also runs in real time.

/** What a handler does with a message. `slow` succeeds after a while, `timeout` ends with `ctx.signal`, and `hang` never ends. */
export const BEHAVIOURS = [
  'succeed',
  'throw',
  'reject',
  'park',
  'requeue',
  'slow',
  'timeout',
  'hang',
] as const;
export type Behaviour = (typeof BEHAVIOURS)[number];

export interface Queue {
  /** The queue type. The default is classic. */
  readonly type?: 'quorum' | 'stream';
  /** How the queue dead-letters. A dead-letter exchange routes to a queue that accepts every message. */
  readonly deadLetter?: 'with key' | 'without key' | 'off';
  readonly atLeastOnce?: true;
  readonly messageTtl?: number;
  readonly maxLength?: number;
  readonly overflow?: 'drop-head' | 'reject-publish';
  readonly singleActiveConsumer?: true;
  readonly partitions?: number;
  readonly autoDelete?: true;
  readonly noParking?: true;
  readonly retries?: readonly number[];
  readonly prefetch?: number;
  readonly concurrency?: number;
  readonly breaker?: { readonly failures: number; readonly maxProbes?: number };
  readonly ordered?: true;
  readonly batch?: number;
  readonly manualAck?: true;
}

export interface Publish {
  readonly do: 'publish';
  /** The index of the target queue, modulo the number of queues. If it is absent, every queue gets the messages. */
  readonly queue?: number;
  readonly count?: number;
  readonly delay?: number;
  /** The order key. Without one, each message has its own. */
  readonly key?: string;
  /** What the handler does in its first attempts on each message. In later attempts it does `always`, or succeeds. */
  readonly first?: readonly Behaviour[];
  readonly always?: Behaviour;
}

export type Step =
  | Publish
  | { readonly do: 'wait'; readonly time: number }
  /** The following steps run concurrently, so the cut can happen in the middle of one. */
  | { readonly do: 'cut'; readonly after?: number; readonly downtime?: number }
  | { readonly do: 'restart' | 'drain' }
  | { readonly do: 'pause' | 'resume' | 'replay' | 'list' | 'migrate'; readonly queue: number };

export interface Program {
  readonly queues: readonly Queue[];
  readonly twoInstances?: true;
  readonly precision?: number;
  /** The apps have `control: true` and `onMismatch: warn`, and keep running while a queue is migrated. */
  readonly live?: true;
  readonly steps: readonly Step[];
}

/** Generates a value with a probability of 1 in `oneIn`, and otherwise undefined. Shrinking removes the value. */
function sometimes<const T>(oneIn: number, value: fc.Arbitrary<T>): fc.Arbitrary<T | undefined> {
  const absent = { weight: oneIn - 1, arbitrary: fc.constant(undefined) };
  return fc.oneof({ withCrossShrink: true }, absent, { weight: 1, arbitrary: value });
}

const oneOf = fc.constantFrom;
const flag = (oneIn: number) => sometimes(oneIn, fc.constant(true));
const upTo = (max: number) => fc.integer({ min: 1, max });
const listOf = <T>(item: fc.Arbitrary<T>, maxLength: number) => fc.array(item, { maxLength, size: 'max' });

const queue: fc.Arbitrary<Queue> = fc.record({
  type: sometimes(2, oneOf('quorum', 'quorum', 'quorum', 'quorum', 'stream')),
  deadLetter: sometimes(2, oneOf('without key', 'with key', 'without key', 'off')),
  atLeastOnce: flag(2),
  messageTtl: sometimes(5, oneOf(300, 40, 0)),
  maxLength: sometimes(5, upTo(4)),
  overflow: sometimes(2, oneOf('reject-publish', 'drop-head')),
  singleActiveConsumer: flag(5),
  autoDelete: flag(5),
  noParking: flag(6),
  retries: listOf(oneOf(0, 0, 20, 120), 3),
  prefetch: sometimes(2, upTo(4)),
  concurrency: sometimes(3, upTo(3)),
  breaker: sometimes(4, fc.record({ failures: upTo(3), maxProbes: sometimes(2, upTo(3)) })),
  ordered: flag(3),
  batch: sometimes(4, upTo(4)),
  manualAck: flag(4),
});

const index = fc.nat(1);
const behaviour = oneOf(...BEHAVIOURS, 'throw', 'reject', 'park');

const publish = fc.record({
  do: fc.constant('publish'),
  queue: oneOf(undefined, 0, 1),
  count: sometimes(2, upTo(5)),
  delay: sometimes(4, oneOf(1, 20, 120, 300)),
  key: sometimes(2, oneOf('a', 'b')),
  first: listOf(behaviour, 3),
  always: sometimes(4, behaviour),
});

const step: fc.Arbitrary<Step> = fc.oneof(
  { weight: 7, arbitrary: publish },
  { weight: 3, arbitrary: fc.record({ do: fc.constant('wait'), time: oneOf(5, 50, 400) }) },
  {
    weight: 2,
    arbitrary: fc.record({
      do: fc.constant('cut'),
      after: sometimes(2, oneOf(1, 30, 250, 1100)),
      downtime: sometimes(2, oneOf(50, 300)),
    }),
  },
  { weight: 3, arbitrary: fc.record({ do: oneOf('restart', 'restart', 'drain') }) },
  {
    weight: 6,
    arbitrary: fc.record({ do: oneOf('pause', 'resume', 'replay', 'list', 'migrate'), queue: index }),
  },
);

const plainPrograms: fc.Arbitrary<Program> = fc.record({
  queues: fc.tuple(queue, sometimes(3, queue)).map(([first, second]) => (second ? [first, second] : [first])),
  twoInstances: flag(5),
  precision: sometimes(5, oneOf(10, 100)),
  steps: listOf(step, 16),
});

const stoppedPrograms: fc.Arbitrary<Program> = fc
  .tuple(plainPrograms, sometimes(5, fc.record({ partitions: oneOf(2, 1, 4), twoInstances: flag(2) })))
  .map(([program, more]) => {
    if (!more) return program;
    const [first, ...others] = program.queues;
    const queues = [{ ...first, partitions: more.partitions }, ...others];
    return { ...program, queues, twoInstances: more.twoInstances };
  });

export const programs: fc.Arbitrary<Program> = fc
  .tuple(stoppedPrograms, sometimes(10, fc.nat(16)))
  .map(([program, at]) =>
    at === undefined
      ? program
      : { ...program, live: true, steps: program.steps.toSpliced(at, 0, { do: 'migrate', queue: 0 }) },
  );
