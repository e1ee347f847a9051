import { readFileSync, statSync, writeFileSync } from 'node:fs';
import { quote } from '../../message/message.js';
import { RabbitError } from '../../util/errors.js';

/** The largest `max_message_size` that RabbitMQ allows. `limits.messageBytes` is checked later. */
const MAX_BODY_BYTES = 512 * 1024 * 1024;

export function readBodyFile(path: string): Buffer {
  let problem: string;
  try {
    if (statSync(path).size <= MAX_BODY_BYTES) return readFileSync(path);
    problem = 'is larger than any message can be';
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    problem = code === 'ENOENT' ? 'does not exist' : `cannot be read (${code})`;
  }
  throw new RabbitError('INVALID_CONFIG', `The body file ${quote(path)} ${problem}.`);
}

/** Never overwrites a file, which may hold someone's edits. Only its owner can read it, as a body may hold secrets. */
export function writeBodyFile(path: string, body: string | Buffer): void {
  try {
    writeFileSync(path, body, { flag: 'wx', mode: 0o600 });
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    const problem = code === 'EEXIST' ? 'exists already; choose another name' : `cannot be written (${code})`;
    throw new RabbitError('INVALID_CONFIG', `The body file ${quote(path)} ${problem}.`);
  }
}
