import timers from 'node:timers';

// The real timer functions are captured at import, so that a test's fake timers cannot stop the `MemoryBroker`.
export const { setImmediate, setTimeout, clearTimeout } = timers;
