import { format } from 'node:util';
import type { LoggerService } from '@nestjs/common';
import { testPrefix } from './names.js';

const byTest = new Map<string, string[]>();

/**
 * A logger that keeps lines such as `warn: <message> <context>`, and prints them when TEST_LOGS is set.
 * Nest has one logger for the process, so all apps of a test share the lines.
 */
export function captureLogs() {
  const logs = byTest.get(testPrefix()) ?? [];
  byTest.set(testPrefix(), logs);
  const at =
    (level: string) =>
    (...parts: unknown[]) => {
      const line = format('%s:', level, ...parts.filter((part) => part !== undefined));
      logs.push(line);
      if (process.env.TEST_LOGS) console.log(line);
    };
  const logger: LoggerService = {
    verbose: at('verbose'),
    debug: at('debug'),
    log: at('log'),
    warn: at('warn'),
    error: at('error'),
    fatal: at('fatal'),
  };
  return { logs, logger };
}
