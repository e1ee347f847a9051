import 'reflect-metadata';
import { beforeEach } from 'vitest';
import { openNamespace } from './names.js';

// Clean-ups run in reverse order, so the names are deleted after the test's apps have closed.
beforeEach(openNamespace);
