import { fork } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';

/** A measurement that has not ended by then never will. */
const LONGEST_RUN = 600_000;

type Measurement<Input, Figures> = (input: Input) => Promise<Figures>;

/** Runs an export of the module at `moduleUrl` in a process of its own, which then exits without cleaning up. */
export async function inFreshProcess<Input, Figures>(
  moduleUrl: string,
  measurement: Measurement<Input, Figures>,
  input: Input,
): Promise<Figures> {
  const child = fork(fileURLToPath(new URL('worker.js', import.meta.url)), {
    execArgv: [...process.execArgv, '--expose-gc'],
    timeout: LONGEST_RUN,
  });
  let figures: Figures | undefined;
  child.on('message', (message) => (figures = message as Figures));
  child.send({ moduleUrl, name: measurement.name, input });
  await once(child, 'close');
  if (figures === undefined) throw new Error(`${measurement.name} failed for ${JSON.stringify(input)}`);
  return figures;
}
