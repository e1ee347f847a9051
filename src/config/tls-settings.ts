import { resolve } from 'node:path';
import { createSecureContext } from 'node:tls';
import { errorMessage } from '../util/errors.js';
import { omitUndefined } from './validate.js';
import { escape, type ReportProblem } from './problems.js';
import type { TlsInput } from './schema.js';
import type { TlsSettings } from './settings.js';
import { readTextFile } from './text-file.js';
import type { Path } from './config-node.js';

const PEM = '-----BEGIN ';

/** Reads the PEM files of `connection.tls`, and verifies that the certificate, key and passphrase match. */
export function resolveTls(input: TlsInput, report: ReportProblem): TlsSettings {
  const read = (value: string | undefined, path: Path): string | undefined => {
    if (value === undefined || value.includes(PEM)) return value;
    const file = readTextFile(value);
    if ('text' in file && file.text.includes(PEM)) return file.text;
    // Print the value only if it looks like a file name: it could be a private key in a format other than PEM.
    const name = /^[^\n]{1,200}\.\w{1,4}$/.test(value) ? escape(resolve(value)) : 'the file at this path';
    report(path, `${name} ${'failure' in file ? file.failure : 'has no PEM block; convert it to PEM'}`);
    return undefined;
  };
  const { passphrase, servername } = input;
  const ca = input.ca?.flatMap((value, index) => read(value, ['ca', index]) ?? []);
  const cert = read(input.cert, ['cert']);
  const key = read(input.key, ['key']);

  if ((input.cert === undefined) !== (input.key === undefined)) {
    const missing = input.cert === undefined ? 'cert' : 'key';
    report([missing], `a client certificate needs both cert and key; add ${missing}`);
  }
  try {
    if (cert && key) createSecureContext({ cert, key, passphrase });
  } catch (error) {
    report([], `cert and key cannot be used (${escape(errorMessage(error))}); check them and the passphrase`);
  }
  return omitUndefined({ ca, cert, key, passphrase, servername });
}
