// Installs the npm packages unless they are installed. This is JavaScript because tsx is one of those packages.
import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';

if (!existsSync('node_modules/.package-lock.json')) {
  // On Windows, `npm` is a batch file that needs a shell. `npm run` sets this variable to npm's own script.
  const command = [process.env.npm_execpath, 'ci', '--include=dev', '--ignore-scripts'];
  process.exitCode = spawnSync(process.execPath, command, { stdio: 'inherit' }).status ?? 1;
}
