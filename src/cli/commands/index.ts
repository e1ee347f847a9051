import type { CommandGroup, WarrenCommand } from '../command.js';
import { asyncapi } from './asyncapi.js';
import { check } from './check.js';
import { graph } from './graph.js';
import { route } from './route.js';
import { types } from './types.js';

/** In the order of the help. */
export const commands: readonly (WarrenCommand | CommandGroup)[] = [check, route, graph, types, asyncapi];
