import type { CommandGroup, WarrenCommand } from '../command.js';
import { apply } from './apply.js';
import { asyncapi } from './asyncapi.js';
import { check } from './check.js';
import { pause, resume, status } from './control.js';
import { diff } from './diff.js';
import { dlq } from './dlq.js';
import { doctor } from './doctor.js';
import { graph } from './graph.js';
import { importDefinitions } from './import.js';
import { init } from './init.js';
import { migrate } from './migrate.js';
import { route } from './route.js';
import { schedules } from './schedules.js';
import { types } from './types.js';
import { ui } from './ui.js';

/** All commands, in the order in which `--help` lists them. */
export const commands: readonly (WarrenCommand | CommandGroup)[] = [
  init,
  check,
  route,
  graph,
  diff,
  doctor,
  apply,
  migrate,
  status,
  pause,
  resume,
  dlq,
  ui,
  schedules,
  importDefinitions,
  types,
  asyncapi,
];
