#!/usr/bin/env node
import { ExitCode } from './command.js';
import { runProgram } from './program.js';

// Ignore EPIPE, so that a command finishes its work even if a program such as `head` closes the pipe early.
for (const stream of [process.stdout, process.stderr]) {
  stream.on('error', (error: NodeJS.ErrnoException) => {
    if (error.code !== 'EPIPE') throw error;
  });
}

// Start with the failure exit code, so that a process that exits before its command finishes does not report success.
process.exitCode = ExitCode.failure;
void runProgram(process.argv.slice(2)).then((code) => (process.exitCode = code));
