#!/usr/bin/env node
import { ExitCode } from './command.js';
import { runProgram } from './program.js';

// A reader such as `head` may leave early. The work goes on, and what it prints is dropped.
for (const stream of [process.stdout, process.stderr]) {
  stream.on('error', (error: NodeJS.ErrnoException) => {
    if (error.code !== 'EPIPE') throw error;
  });
}

// Should the process end with its work unfinished, that must not pass for success.
process.exitCode = ExitCode.failure;
void runProgram(process.argv.slice(2)).then((code) => (process.exitCode = code));
