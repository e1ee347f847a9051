import { expect, it } from 'vitest';
import { waitForOtherInstalls } from '../../../tools/install-server.js';
import { unique } from '../../support/index.js';

it('lets one apt install run at a time', async () => {
  const steps: string[] = [];
  const install = async () => {
    const unlock = await waitForOtherInstalls(unique('apt'));
    steps.push('start');
    await new Promise(setImmediate);
    steps.push('end');
    unlock();
  };
  await Promise.all([install(), install(), install()]);
  expect(steps).toEqual(['start', 'end', 'start', 'end', 'start', 'end']);
});
