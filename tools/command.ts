import { constants } from 'node:os';

/**
 * Runs a command-line tool that resolves to its exit code. A failure is printed without a stack trace.
 * `stopped` resolves on Ctrl-C or SIGTERM, and the tool must then end soon.
 */
export async function runCommand(
  main: (stopped: Promise<NodeJS.Signals>) => Promise<number>,
): Promise<never> {
  // Not `once`: Ctrl-C arrives twice, from the terminal and through npm.
  const stopped = new Promise<NodeJS.Signals>((resolve) =>
    process.on('SIGINT', resolve).on('SIGTERM', resolve),
  );
  try {
    process.exit(await main(stopped));
  } catch (error) {
    console.error(error instanceof Error ? error.message : error);
    process.exit(1);
  }
}

/** The exit code by which shells report a signal. */
export function exitCodeOf(signal: NodeJS.Signals): number {
  return 128 + constants.signals[signal];
}
