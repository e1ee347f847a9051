import type { CheckResult } from '../admin/doctor/check-result.js';
import { styled, type Terminal } from './terminal.js';

/** The result levels in the order in which they are printed. The most important come last. */
const LEVELS = [
  ['ok', 'green'],
  ['unchecked', 'dim'],
  ['note', 'yellow'],
  ['finding', 'red'],
] as const;

const LABEL_WIDTH = 11;

/** Prints check results. A suggested shell command gets its own line, so that it is easy to copy. */
export function printResults(results: readonly CheckResult[], terminal: Terminal): void {
  const indent = ' '.repeat(LABEL_WIDTH);
  for (const [level, colour] of LEVELS) {
    for (const { code, message, fix, command } of results.filter((result) => result.level === level)) {
      terminal.line(styled(colour, level.padEnd(LABEL_WIDTH)), `${message} `, styled('dim', `[${code}]`));
      if (fix !== undefined) terminal.line(indent, fix);
      if (command !== undefined) terminal.line(indent, styled('bold', command));
    }
  }
}

type Entry = Omit<CheckResult, 'level'>;

export function resultsAsJson(
  results: readonly CheckResult[],
): Record<'findings' | 'notes' | 'unchecked' | 'passed', Entry[]> {
  const at = (wanted: CheckResult['level']): Entry[] =>
    results.flatMap(({ level, ...entry }) => (level === wanted ? [entry] : []));
  return { findings: at('finding'), notes: at('note'), unchecked: at('unchecked'), passed: at('ok') };
}
