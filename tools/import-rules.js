// The rules of dependency-cruiser: which folder of src/ may import which.

const transportAndBelow = ['transport', 'topology', 'config', 'message', 'util'];
const runtimeImports = ['control', 'admin', 'delays', 'rpc', 'publishing', 'consuming', ...transportAndBelow];
const runtimeAndBelow = ['runtime', ...runtimeImports];

// These folders use neither Nest nor a feature.
const core = {
  util: [],
  message: ['util'],
  frames: ['message', 'util'],
  config: ['message', 'util'],
  topology: ['config', 'message', 'util'],
  transport: ['topology', 'config', 'message', 'util'],
  amqp: ['frames', ...transportAndBelow],
  publishing: transportAndBelow,
  consuming: transportAndBelow,
  rpc: ['publishing', 'consuming', ...transportAndBelow],
  admin: transportAndBelow,
  control: ['admin', 'consuming', ...transportAndBelow],
  delays: transportAndBelow,
  runtime: runtimeImports,
  postgres: ['message', 'util'],
};

// A feature is optional and plugs in through runtime/feature.ts. Only the CLI and the console import one.
const features = {
  outbox: ['nest', 'postgres', ...runtimeAndBelow],
  sagas: ['outbox', 'nest', 'postgres', ...runtimeAndBelow],
  otel: runtimeAndBelow,
  'class-validator': ['message', 'util'],
};

const entryPoints = {
  nest: ['amqp', ...runtimeAndBelow],
  microservice: ['nest', ...runtimeAndBelow],
  console: ['nest', 'outbox', 'sagas', 'postgres', ...runtimeAndBelow],
  cli: ['amqp', 'console', 'outbox/schedules', 'sagas/read', ...runtimeAndBelow],
  testing: ['nest', 'frames', ...runtimeAndBelow],
};

const allowedImports = { ...core, ...features, ...entryPoints };

const inside = (folders) => `^src/(${folders.join('|')})/`;
const forbid = (name, from, to) => ({ name, severity: 'error', from, to });

export default {
  forbidden: [
    forbid('no-cycle', {}, { circular: true }),
    forbid('no-unresolved-import', {}, { couldNotResolve: true }),
    forbid(
      'no-dev-dependency',
      // The console's pages are bundled with their libraries when the package is built.
      { pathNot: inside(['console/pages']) },
      { dependencyTypes: ['npm-dev'], dependencyTypesNot: ['npm-peer'], pathNot: '@types/' },
    ),
    forbid(
      'no-undeclared-dependency',
      {},
      { dependencyTypes: ['npm-no-pkg', 'npm-unknown'], dependencyTypesNot: ['npm-peer'] },
    ),
    ...Object.entries(allowedImports).map(([folder, allowed]) =>
      forbid(
        `direction-of-${folder}`,
        { path: inside([folder]) },
        { path: '^src/', pathNot: inside([folder, ...allowed]) },
      ),
    ),
    forbid(
      'pages-use-only-the-protocol',
      { path: inside(['console/pages']) },
      { path: '^src/', pathNot: '^src/console/(pages/|(api|view)-types\\.ts$|protocol\\.ts$)' },
    ),
    forbid('known-folders-only', {}, { path: '^src/.+/', pathNot: inside(Object.keys(allowedImports)) }),
    forbid(
      'no-feature-in-main-entry',
      { path: '^src/index\\.ts$' },
      { path: '^src/', pathNot: inside(['nest', ...runtimeAndBelow]) },
    ),
    forbid(
      'nest-internals-in-nest-only',
      { pathNot: inside(['nest']) },
      { path: inside(['nest/internals']) },
    ),
    forbid(
      'pg-in-database-folders-only',
      { pathNot: inside(['postgres', 'outbox', 'sagas']) },
      { path: 'node_modules/(@types/)?pg/' },
    ),
    forbid('nothing-outside-src', {}, { dependencyTypes: ['local'], pathNot: '^src/' }),
    forbid(
      'drivers-in-amqp-only',
      { pathNot: inside(['amqp']) },
      { path: 'node_modules/(amqplib|amqp-connection-manager)/' },
    ),
    forbid('no-nest-in-core', { path: inside(Object.keys(core)) }, { path: 'node_modules/@nestjs/' }),
  ],
  options: {
    doNotFollow: { path: 'node_modules' },
    tsPreCompilationDeps: true,
    enhancedResolveOptions: {
      exportsFields: ['exports'],
      conditionNames: ['import', 'node', 'default', 'types'],
    },
  },
};
