import type { TestProject } from 'vitest/node';
import { provideBroker } from '../../tools/broker/launcher.js';

declare module 'vitest' {
  interface ProvidedContext {
    brokerUrl: string;
  }
}

export default async function setup(project: TestProject) {
  const broker = await provideBroker();
  project.provide('brokerUrl', broker.url);
  return () => broker.stop();
}
