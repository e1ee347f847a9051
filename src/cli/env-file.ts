import { Option } from 'commander';
import { parse } from 'dotenv';
import { readTextFile } from '../config/text-file.js';
import { RabbitError } from '../util/errors.js';

/**
 * The `--env-file` option. It loads each file into `process.env` while the command line is parsed, so that the file can
 * also set options such as `WARREN_URL`. A later file overrides an earlier one, and the real environment overrides all.
 */
export function envFileOption(): Option {
  const description = 'a .env file with variables for the configuration; can be repeated';
  return new Option('--env-file <path>', description).argParser(
    (path, loaded: readonly string[] | undefined = []) => {
      const variables = Object.entries(readEnvFile(path)).filter(
        ([name]) => !Object.hasOwn(process.env, name) || loaded.includes(name),
      );
      for (const [name, value] of variables) process.env[name] = value;
      return [...loaded, ...variables.map(([name]) => name)];
    },
  );
}

/** Parses with dotenv, as `@nestjs/config` does. Node's `util.parseEnv` reads some files differently. */
function readEnvFile(path: string): Record<string, string> {
  const read = readTextFile(path);
  if ('failure' in read) throw new RabbitError('INVALID_CONFIG', `${path} ${read.failure}.`);
  // `process.env` would silently cut a value at this character.
  if (read.text.includes('\0')) {
    throw new RabbitError('INVALID_CONFIG', `${path} contains a NUL character; save it as UTF-8 text.`);
  }
  return parse(read.text);
}
