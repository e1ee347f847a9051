import { Codecs, JSON_TYPE } from '../../message/codecs.js';
import { quote } from '../../message/message.js';
import { migrationNames } from '../../topology/migration-names.js';
import type { Plan } from '../../topology/plan.js';
import { errorMessage, RabbitError } from '../../util/errors.js';
import type { AdminClient } from '../admin-client.js';
import { resolveQueueName } from '../queue-name.js';
import { readIdOf } from '../readers/exact-copy.js';
import { type ReaderOptions, whyUnreadable } from './choose-reader.js';
import { type Collector, detailCollector, listCollector, pageCollector } from './collectors.js';
import type { DeadLetter } from './dead-letter.js';
import { applyEdit, checkEdit, type KnownHandler } from './edited-message.js';
import { GroupCounter } from './failure-groups.js';
import { fingerprintOf } from './fingerprint.js';
import { applyMask, type Mask } from './mask.js';
import type { BodyFormat } from './parked-message.js';
import { Replayer } from './replayer.js';
import { countOrThrow } from './run-result.js';
import { isStop, Scan, type ScanRequest, type SelectedMessage } from './scan.js';
import {
  checkSelection,
  createDeadLetterFilter,
  type DeadLetterSelection,
  checkCount,
  isDryRun,
} from './selection.js';
import type {
  Coverage,
  DeadLetterTriage,
  EditResult,
  FailureGroups,
  MessageEdit,
  PageOptions,
  ParkedMessageDetail,
  ParkedPage,
  ReadOptions,
  RunOptions,
  RunResult,
  TriageOptions,
  TriageProgress,
} from './triage.js';

const DEFAULT_PAGE_SIZE = 50;
const PARTIAL_INTERVAL = 250;
const MAX_READ_ATTEMPTS = 4;
const MAX_NAMED_MATCHES = 10;

export interface ParkingQueueOptions extends ReaderOptions {
  /** The app's codecs. Default: the built-in ones. */
  readonly codecs?: Codecs;
  /** Finds this process's handler for a message of the queue. */
  readonly handlerFor?: (routingKey: string, type?: string) => KnownHandler | undefined;
  readonly mask?: Mask;
}

interface ChangeOptions extends RunOptions, Pick<ScanRequest, 'mayBeMissing'> {
  /** Selects only messages that an earlier call has read, and so spares newly parked ones. */
  readonly onlyRead?: boolean;
}

export class ParkingQueue implements DeadLetterTriage {
  readonly name: string;
  /** The broker-side name of the queue whose failed messages are parked in this one. */
  readonly sourceQueue: string;
  private readonly isShared: boolean;
  private readonly format: BodyFormat;

  constructor(
    private readonly client: AdminClient,
    private readonly plan: Plan,
    queue: string,
    private readonly options: ParkingQueueOptions = {},
  ) {
    const source = resolveQueueName(plan, queue);
    this.sourceQueue = source;
    this.name = plan.routing.queues.get(source)?.parkIn ?? `${source}.dlq`;
    const others = [...plan.routing.queues.values()].filter(({ name }) => name !== source);
    this.isShared = others.some(({ parkIn }) => parkIn === this.name);
    const problem = whyUnreadable(plan, source, this.name);
    if (problem) throw new RabbitError('INVALID_CONFIG', problem);
    const maxBytes = plan.settings.limits.messageBytes;
    const assumedType = plan.routing.queues.get(source)?.consume.contentType ?? JSON_TYPE;
    this.format = { codecs: options.codecs ?? new Codecs({}, maxBytes), assumedType, maxBytes };
  }

  async list(selection: DeadLetterSelection = {}): Promise<DeadLetter[]> {
    return this.collect(selection, { mayBeMissing: false }, listCollector);
  }

  async replay(selection: DeadLetterSelection = {}): Promise<number> {
    return countOrThrow('Replayed', await this.run('replay', selection, { mayBeMissing: false }));
  }

  async discard(selection: DeadLetterSelection = {}): Promise<number> {
    return countOrThrow('Discarded', await this.run('discard', selection, { mayBeMissing: false }));
  }

  /** Like `list`, but keeps no message in memory. Rejects with the signal's reason if it is stopped. */
  async forEach(
    selection: DeadLetterSelection,
    visit: (letter: DeadLetter) => void,
    options: TriageOptions = {},
  ): Promise<Coverage & { readonly count: number }> {
    const scan = this.newScan();
    await scan.run({
      ...this.requestFor(selection, options),
      onPage: (page) => page.forEach(({ letter }) => visit(applyMask(letter, this.options.mask))),
    });
    return { ...scan.coverage, count: scan.selected };
  }

  groups(
    selection: DeadLetterSelection = {},
    options: ReadOptions<FailureGroups> = {},
  ): Promise<FailureGroups> {
    return this.collect(selection, options, () => new GroupCounter(this.sourceQueue));
  }

  async page(selection: DeadLetterSelection = {}, options: PageOptions = {}): Promise<ParkedPage> {
    checkSelection(selection);
    const { offset = 0 } = options;
    checkCount('offset', offset);
    const size = selection.limit ?? DEFAULT_PAGE_SIZE;
    return this.collect({ ...selection, limit: offset + size + 1 }, options, () =>
      pageCollector(this.sourceQueue, this.format, { offset, size }),
    );
  }

  async find(
    selection: DeadLetterSelection,
    options: ReadOptions<ParkedMessageDetail> = {},
  ): Promise<ParkedMessageDetail | undefined> {
    checkSelection(selection);
    const onPartial = (detail: ParkedMessageDetail | undefined): void =>
      detail && options.onPartial?.(detail);
    const found = await this.collect({ ...selection, limit: 1 }, { ...options, onPartial }, () =>
      detailCollector(this.sourceQueue, this.format),
    );
    if (!found && options.signal?.aborted) throw new RabbitError('ABORTED', 'The search was stopped.');
    return found;
  }

  async run(
    action: 'replay' | 'discard',
    selection: DeadLetterSelection = {},
    options: ChangeOptions = {},
  ): Promise<RunResult> {
    if (action !== 'replay' && action !== 'discard')
      throw new RabbitError('INVALID_CONFIG', "The action must be 'replay' or 'discard'.");
    const dryRun = isDryRun(options);
    const request = this.requestFor(selection, options);
    const scan = this.newScan();
    const replayer = new Replayer(this.client, this.plan, this.sourceQueue, options.signal);
    const replays = action === 'replay' && !dryRun;
    const count = (): number => (replays ? replayer.replayed : scan.selected);
    const onPage = async (page: readonly SelectedMessage[], reportProgress: () => void): Promise<void> => {
      if (replays) await replayer.replay(page, reportProgress);
      else if (!dryRun) for (const { delivery } of page) delivery.ack();
    };
    const onProgress = (progress: TriageProgress): void =>
      options.onProgress?.({ ...progress, selected: count() });
    const result = (outcome: RunResult['outcome']): RunResult => {
      const { read, total, complete } = scan.coverage;
      return { outcome, count: count(), dryRun, read, total, complete: complete && outcome === 'finished' };
    };
    try {
      await scan.run({ ...request, onPage, onProgress });
      return result('finished');
    } catch (error) {
      if (isStop(error, options)) return result('stopped');
      return { ...result('failed'), error: error instanceof Error ? error : new Error(errorMessage(error)) };
    }
  }

  async editAndReplay(
    selection: DeadLetterSelection,
    edit: MessageEdit,
    options: RunOptions = {},
  ): Promise<EditResult> {
    checkSelection(selection);
    checkEdit(edit);
    const dryRun = isDryRun(options);
    let result: EditResult | undefined;
    const onPage = async ([found]: readonly SelectedMessage[]): Promise<void> => {
      if (!found) return;
      const { messageId: originalId, routingKey, properties } = found.letter;
      const handler = this.options.handlerFor?.(routingKey, properties.type);
      const edited = applyEdit(found.letter, edit, this.format, handler, !!this.options.mask?.hidesPayload);
      // An asynchronous schema that never answers would otherwise keep the read lock for good.
      const letter = await this.client.limitWait(edited, "The handler's schema", options.signal);
      if (!dryRun)
        await new Replayer(this.client, this.plan, this.sourceQueue, options.signal).replay([
          { ...found, letter },
        ]);
      result = {
        messageId: letter.messageId,
        originalId,
        routingKey,
        schemaChecked: !!handler?.schema,
        dryRun,
      };
    };
    try {
      const fingerprint = await this.findOnlyFingerprint(selection, options);
      const one = { ...selection, fingerprint, limit: Math.min(fingerprint.length, selection.limit ?? 1) };
      await this.newScan().run({ ...this.requestFor(one, options), onPage });
    } catch (cause) {
      if (result && !dryRun && !isStop(cause, options)) {
        const text = `The edited message was sent as ${quote(result.messageId)}, but its original may still be parked.`;
        throw new RabbitError('CONNECTION_FAILED', `${errorMessage(cause)} ${text}`, { cause });
      }
      if (!isStop(cause, options)) throw cause;
      if (!result) throw new RabbitError('ABORTED', 'The edit was stopped. Nothing was sent.', { cause });
    }
    if (result) return result;
    throw new RabbitError(
      'REFUSED',
      `No message in ${quote(this.name)} matches. Someone may have replayed or discarded it already.`,
    );
  }

  /** Returns a list with the fingerprint that all selected messages have, or an empty list if none is selected. */
  private async findOnlyFingerprint(
    selection: DeadLetterSelection,
    options: TriageOptions,
  ): Promise<string[]> {
    const given = [selection.fingerprint ?? []].flat();
    if (given.length === 1) return given;
    const found = new Set<string>();
    const note = (letter: DeadLetter): unknown =>
      found.size < MAX_NAMED_MATCHES && found.add(fingerprintOf(letter));
    const { count } = await this.forEach(selection, note, options);
    if (found.size <= 1) return [...found];
    throw new RabbitError(
      'REFUSED',
      `${count} messages in ${quote(this.name)} match, and an edit needs one. Select it by its fingerprint: ${[...found].join(', ')}.`,
    );
  }

  /** Reads the selected messages into a result. A stop resolves to the result so far. */
  private async collect<Result>(
    selection: DeadLetterSelection,
    options: ReadOptions<Result> & Pick<ScanRequest, 'mayBeMissing'>,
    createCollector: () => Collector<Result>,
  ): Promise<Result> {
    const { maxRead, onPartial } = options;
    if (maxRead !== undefined) checkCount('maxRead', maxRead);
    const request = { ...this.requestFor(selection, options), maxRead };
    for (let attempt = 1; ; attempt++) {
      const scan = this.newScan();
      const collector = createCollector();
      let reportedAt = -Infinity;
      const isLast = (): boolean => !scan.mayHaveMissed || attempt === MAX_READ_ATTEMPTS;
      const onProgress = (progress: TriageProgress): void => {
        // `restoring` tells the caller that the result is final.
        if (progress.phase === 'restoring' && !isLast()) return;
        const isDue = progress.selected > 0 && this.client.now() - reportedAt >= PARTIAL_INTERVAL;
        if (onPartial && (isDue || progress.phase === 'restoring')) {
          reportedAt = this.client.now();
          onPartial(collector.result(scan.coverage));
        }
        options.onProgress?.(progress);
      };
      const onPage = (page: readonly SelectedMessage[]): void =>
        page.forEach(({ letter }) => collector.add(applyMask(letter, this.options.mask)));
      await scan.run({ ...request, onPage, onProgress }).catch((error: unknown) => {
        if (!isStop(error, options)) throw error;
      });
      if (isLast()) return collector.result(scan.coverage);
    }
  }

  private newScan(): Scan {
    return new Scan(this.client, this.plan, this.name, this.options);
  }

  private requestFor(selection: DeadLetterSelection, options: ChangeOptions): Omit<ScanRequest, 'onPage'> {
    const matches = createDeadLetterFilter(selection, this.sourceQueue, this.format.maxBytes);
    const { signal, onProgress, onlyRead, mayBeMissing } = options;
    const isSelected = ({ letter, delivery }: SelectedMessage): boolean =>
      (!onlyRead || delivery.redelivered || readIdOf(delivery) !== undefined) &&
      this.isFromSourceQueue(letter) &&
      matches(applyMask(letter, this.options.mask), delivery.encodedProperties);
    // For a queue that is not configured, a missing parking queue more likely means a mistyped name.
    const isConfigured = this.plan.routing.queues.has(this.sourceQueue);
    return {
      signal,
      onProgress,
      isSelected,
      limit: selection.limit,
      mayBeMissing: mayBeMissing ?? isConfigured,
    };
  }

  /** A message with no source queue in its headers is included only if no other queue shares this parking queue. */
  private isFromSourceQueue({ queue }: DeadLetter): boolean {
    if (queue === undefined) return !this.isShared;
    return queue === this.sourceQueue || queue === migrationNames(this.sourceQueue).held;
  }
}
