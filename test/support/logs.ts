import { format } from 'node:util';
import type { LoggerService } from '@nestjs/common';
import { testPrefix } from './names.js';

const byTest = new Map<string, string[]>();

/**
 * Creates a logger that records lines such as `warn: <message> <context>`, and also prints them when TEST_LOGS is
 * set. Nest has one logger per process, so all apps of a test share the lines.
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
