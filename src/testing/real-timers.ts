import timers from 'node:timers';

// Taken once, and not from the globals, so that a test's fake timers cannot stop the broker.
export const { setImmediate, setTimeout, clearTimeout } = timers;
