import type { CommandGroup, WarrenCommand } from '../command.js';

/** In the order of the help. */
export const commands: readonly (WarrenCommand | CommandGroup)[] = [];
