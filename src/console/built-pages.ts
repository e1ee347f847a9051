export interface BuiltPages {
  readonly script: string;
  readonly styles: string;
}

/**
 * The bundle of `pages/`. The build replaces this module with one that holds it (tools/console/build-pages.ts), so the
 * console reads no file, and still works when an app is bundled.
 */
export const builtPages: BuiltPages | undefined = undefined;
