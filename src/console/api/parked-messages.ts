import type { DeadLetterSelection } from '../../admin/dead-letters/selection.js';
import type {
  DeadLetterTriage,
  ParkedMessage,
  ReadOptions,
  TriageProgress,
} from '../../admin/dead-letters/triage.js';
import { quote } from '../../message/message.js';
import { RabbitError } from '../../util/errors.js';
import type { BulkInput, MessageSummary, Progress } from '../api-types.js';
import { maskOf } from './mask.js';
import { type CallContext, type ConsoleSource, requireBroker } from './source.js';

const MAX_ERROR_LENGTH = 500;

/** Only the configuration's queues, so that the console reaches no other service's messages. */
export function triageOf(source: ConsoleSource, queue: string): DeadLetterTriage {
  requireBroker(source);
  if (source.plan().queues.has(queue)) return source.admin.deadLetters(queue, maskOf(source));
  throw new RabbitError('INVALID_CONFIG', `The configuration has no queue ${quote(queue)}.`);
}

export function selectionOf({ redact }: ConsoleSource, input: Partial<BulkInput>): DeadLetterSelection {
  const { group, search, header, refs, lastSeen } = input;
  const [, name, value] = /^([^=]+)=(.*)$/s.exec(header ?? '') ?? [];
  return {
    ...(group && { group }),
    // Searching bodies would reveal, by trial and error, what `redact` hides.
    ...(search && { search, ...(redact && { searchBody: false }) }),
    ...(name && { headers: { [name]: value! } }),
    ...(refs && { fingerprint: refs }),
    ...(lastSeen !== undefined && { failedUntil: new Date(lastSeen) }),
  };
}

export function toProgress({ phase, read, total, selected }: TriageProgress): Progress {
  return { done: read, total, changed: selected, isWaiting: phase === 'waiting' };
}

/**
 * Resolves as soon as the answer is known. Putting a long quorum queue back in order takes much longer than finding
 * one message in it, and goes on in the background.
 */
export function answerEarly<Result>(
  { signal, update, track }: CallContext<Progress>,
  read: (options: ReadOptions<NonNullable<Result>>) => Promise<Result>,
  onPartial?: (partial: NonNullable<Result>) => void,
): Promise<Result> {
  return new Promise((resolve, reject) => {
    let latest: NonNullable<Result> | undefined;
    const reading = read({
      signal,
      onPartial: (partial) => {
        latest = partial;
        onPartial?.(partial);
      },
      onProgress: (progress) =>
        progress.phase === 'restoring' && latest ? resolve(latest) : update(toProgress(progress)),
    });
    track(reading.then(resolve, reject));
  });
}

export function summarizeMessage({ redact }: ConsoleSource, message: ParkedMessage): MessageSummary {
  const { fingerprint, messageId, routingKey, reason, error, attempts, failedAt, preview, size } = message;
  return {
    ref: fingerprint,
    messageId,
    routingKey,
    reason: reason ?? 'unknown',
    error: error?.slice(0, MAX_ERROR_LENGTH),
    attempts,
    failedAt: failedAt?.getTime(),
    preview: (redact ? undefined : preview) ?? `${size.toLocaleString('en')} bytes`,
  };
}
