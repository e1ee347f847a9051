import { readFileSync, statSync } from 'node:fs';

export const MIB: number = 1024 * 1024;

export const MAX_FILE_BYTES: number = MIB;
export const MAX_DOCUMENTS = 100;
export const TOO_MANY_DOCUMENTS: string = `more than ${MAX_DOCUMENTS} documents; use fewer`;

/** The limit on how much text the YAML aliases, or the variables, of one file may expand to. */
export const MAX_EXPANDED_TEXT: number = 8 * MIB;

/** Reads a small UTF-8 file. A failure is worded to follow the file name, as in "<file> does not exist". */
export function readTextFile(
  path: string,
  limit: number = MAX_FILE_BYTES,
): { text: string } | { failure: string } {
  try {
    const stats = statSync(path);
    if (!stats.isFile()) return { failure: 'is not a regular file; give the path of one' };
    if (stats.size > limit) return { failure: `is larger than the limit of ${limit / MIB} MiB; split it` };
    return { text: new TextDecoder('utf-8', { fatal: true }).decode(readFileSync(path)) };
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    if (code === 'ERR_ENCODING_INVALID_ENCODED_DATA') {
      return { failure: 'is not UTF-8 text (it may be UTF-16 or a Windows code page); save it as UTF-8' };
    }
    return code === 'ENOENT'
      ? { failure: 'does not exist; check the path, which is relative to the working directory' }
      : { failure: `cannot be read (${code}); check its path and permissions` };
  }
}
