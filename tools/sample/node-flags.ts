/** Skips V8's optimization of PGlite's WebAssembly, which takes seconds and does not pay off for a few queries. */
export const QUICK_PGLITE = '--liftoff-only';

/** Caps the heap, so that measured memory is not inflated by lazy garbage collection, and a leak crashes the run. */
export const FIXED_HEAP = ['--max-old-space-size=128', '--max-semi-space-size=8'];
