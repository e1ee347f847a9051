// One file runs all the tests in browser/, so that they share one Chromium and one PostgreSQL.
import { afterAll, beforeAll, describe } from 'vitest';
import { usePostgres } from '../../support/postgres.js';
import { databaseTests } from './browser/database.js';
import { failureTests } from './browser/failures.js';
import { overviewTests } from './browser/overview.js';
import { closeBrowser, openBrowser } from './browser/page.js';
import { servingTests } from './browser/serving.js';
import { topologyTests } from './browser/topology.js';

const postgres = usePostgres();
beforeAll(openBrowser, 600_000);
afterAll(closeBrowser);

describe('the overview', { timeout: 120_000 }, overviewTests);
describe('failures and messages', { timeout: 120_000 }, failureTests);
describe('the topology', { timeout: 120_000 }, topologyTests);
describe('schedules and sagas', { timeout: 120_000 }, () => databaseTests(postgres));
describe('serving the pages', { timeout: 120_000 }, servingTests);
