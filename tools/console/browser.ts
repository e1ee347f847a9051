import { type Browser, chromium } from 'playwright-core';
import { findServer, installFromDebian, type Machine, thisMachine } from '../install-server.js';

const COMMANDS = ['chromium', 'chromium-browser', 'google-chrome'];

/** Keeps Chromium from contacting any other host by itself. */
const FLAGS = [
  '--disable-gpu',
  '--disable-quic',
  '--disable-background-networking',
  '--disable-component-update',
];

/** Starts the browser at CHROMIUM_PATH or on PATH. If there is none, and this is root, it installs Debian's. */
export async function launchBrowser(machine: Machine = thisMachine([])): Promise<Browser> {
  const find = (): string | undefined =>
    process.env.CHROMIUM_PATH ?? COMMANDS.map((command) => findServer(command, machine)).find(Boolean);
  if (!find()) await installFromDebian(['chromium', 'fonts-liberation'], machine);
  const executablePath = find();
  if (executablePath) return chromium.launch({ executablePath, args: FLAGS });
  throw new Error(
    'Chromium was not found, and cannot be installed here. Run `sudo apt-get install chromium`, or set CHROMIUM_PATH.',
  );
}
