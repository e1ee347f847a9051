/** The size of a heavy test's load. With `BRIEF=1`, as in CI, it is the smaller one. */
export function loadOf({ full, brief }: { full: number; brief: number }) {
  return process.env.BRIEF === '1' ? brief : full;
}
