import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';

export const SERVER_NAME = 'rabbit.test';

/** Creates a CA, a server and a client certificate signed by it, and an unrelated self-signed certificate. */
export async function makeCertificates(folder: string, passphrase: string) {
  async function make(name: string, ...more: string[]) {
    const [cert, key] = [join(folder, `${name}.pem`), join(folder, `${name}.key`)];
    const request = ['req', '-x509', '-newkey', 'rsa:2048', '-days', '2', '-subj', `/CN=${name}`];
    await promisify(execFile)('openssl', [...request, '-out', cert, '-keyout', key, ...more]);
    return { cert, key };
  }
  const authority = await make('authority', '-nodes');
  const signed = ['-CA', authority.cert, '-CAkey', authority.key, '-addext', 'basicConstraints=CA:FALSE'];
  return {
    ca: authority.cert,
    server: await make('server', '-nodes', ...signed, '-addext', `subjectAltName=DNS:${SERVER_NAME}`),
    client: { ...(await make('client', '-passout', `pass:${passphrase}`, ...signed)), passphrase },
    stranger: await make('stranger', '-nodes'),
  };
}
