// The child process that `inFreshProcess` starts. It runs one measurement and sends back the result.
import 'reflect-metadata';
import { once } from 'node:events';

interface MeasureRequest {
  readonly moduleUrl: string;
  readonly name: string;
  readonly input: unknown;
}

process.on('disconnect', () => process.exit(1));
const [{ moduleUrl, name, input }] = (await once(process, 'message')) as [MeasureRequest];
const measurements = (await import(moduleUrl)) as Record<string, (input: unknown) => Promise<object>>;
process.send!(await measurements[name]!(input), () => process.exit(0));
