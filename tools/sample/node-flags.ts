/** PGlite is WebAssembly. Optimizing it takes V8 several seconds, which the sample's few queries never win back. */
export const QUICK_PGLITE = '--liftoff-only';

/** With room to spare, V8 lets garbage pile up for longer in a long run. This also ends a run that leaks. */
export const FIXED_HEAP = ['--max-old-space-size=128', '--max-semi-space-size=8'];
