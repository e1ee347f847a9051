import { Script } from 'node:vm';
import { expect, it } from 'vitest';
import { runApp, tarball } from './installed-app.js';

it('runs the coupon flow in a Nest 11 CommonJS app, from a tarball', { timeout: 600_000 }, async () => {
  const files = await runApp(await tarball(), 11, 'commonjs');

  expect(Object.keys(files)).toContain('LICENSE');
  const shipped = /^(dist\/|(package\.json|LICENSE|README\.md|schema\.json)$)/;
  expect(Object.keys(files).filter((name) => !shipped.test(name))).toEqual([]);
  // The app loads only some entry points, and the compiler leaves `import.meta` as it is.
  const commonJs = Object.keys(files).filter((name) => /^dist\/cjs\/.*\.js$/.test(name));
  expect(commonJs).toContain('dist/cjs/otel/index.js');
  for (const filename of commonJs) expect(() => new Script(files[filename]!), filename).not.toThrow();
});
