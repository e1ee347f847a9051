import { RabbitError } from '../../util/errors.js';
import type { RunResult } from './triage.js';

/** Returns the count of a run, or throws its error with what was done before it. `verb` is in the past tense. */
export function countOrThrow(verb: string, { count, error }: Pick<RunResult, 'count' | 'error'>): number {
  if (!error) return count;
  if (!(error instanceof RabbitError) || count === 0) throw error;
  const outcome = `${verb} ${count} before this error; the others are still parked.`;
  throw new RabbitError(error.code, `${error.message} ${outcome}`, { cause: error });
}
