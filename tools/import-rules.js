// The rules of dependency-cruiser: which folder of src/ may import which.

const transportAndBelow = ['transport', 'topology', 'config', 'message'];

const core = {
  message: [],
  config: ['message'],
  topology: ['config', 'message'],
  transport: ['topology', 'config', 'message'],
  amqp: transportAndBelow,
  publishing: transportAndBelow,
  consuming: transportAndBelow,
  rpc: ['publishing', 'consuming', ...transportAndBelow],
  admin: transportAndBelow,
  delays: transportAndBelow,
  runtime: ['admin', 'delays', 'rpc', 'publishing', 'consuming', ...transportAndBelow],
};

const entryPoints = ['nest', 'microservice', 'cli', 'testing', 'otel', 'outbox'];

const inside = (folders) => `^src/(${folders.join('|')})/`;
const forbid = (name, from, to) => ({ name, severity: 'error', from, to });

export default {
  forbidden: [
    forbid('no-cycle', {}, { circular: true }),
    forbid('no-unresolved-import', {}, { couldNotResolve: true }),
    forbid(
      'no-dev-dependency',
      {},
      { dependencyTypes: ['npm-dev'], dependencyTypesNot: ['npm-peer'], pathNot: '@types/' },
    ),
    forbid(
      'no-undeclared-dependency',
      {},
      { dependencyTypes: ['npm-no-pkg', 'npm-unknown'], dependencyTypesNot: ['npm-peer'] },
    ),
    ...Object.entries(core).map(([folder, allowed]) =>
      forbid(
        `direction-of-${folder}`,
        { path: inside([folder]) },
        { path: '^src/', pathNot: inside([folder, ...allowed]) },
      ),
    ),
    forbid(
      'known-folders-only',
      {},
      { path: '^src/.+/', pathNot: inside([...Object.keys(core), ...entryPoints]) },
    ),
    forbid('nothing-outside-src', {}, { dependencyTypes: ['local'], pathNot: '^src/' }),
    forbid(
      'drivers-in-amqp-only',
      { pathNot: inside(['amqp']) },
      { path: 'node_modules/(amqplib|amqp-connection-manager)/' },
    ),
    forbid(
      'nest-in-entry-points-only',
      { pathNot: [inside(entryPoints), '^src/index\\.ts$'] },
      { path: 'node_modules/@nestjs/' },
    ),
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
