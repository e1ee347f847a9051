import { fork } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';

/** A measurement that runs longer than this is assumed to hang, and its process is killed. */
const RUN_TIMEOUT = 600_000;

type Measurement<Input, Output> = (input: Input) => Promise<Output>;

/** Runs a function exported by `moduleUrl` in a new process, which then exits without closing its connections. */
export async function inFreshProcess<Input, Output>(
  moduleUrl: string,
  measurement: Measurement<Input, Output>,
  input: Input,
): Promise<Output> {
  const child = fork(fileURLToPath(new URL('worker.js', import.meta.url)), {
    execArgv: [...process.execArgv, '--expose-gc'],
    timeout: RUN_TIMEOUT,
  });
  let output: Output | undefined;
  child.on('message', (message) => (output = message as Output));
  child.send({ moduleUrl, name: measurement.name, input });
  await once(child, 'close');
  if (output === undefined) throw new Error(`${measurement.name} failed for ${JSON.stringify(input)}`);
  return output;
}
