import { invalidNode, type ConfigNode } from '../config-node.js';

/** What Maven replaces as it builds a Spring app, such as `@profile@`. YAML lets no plain value start with `@`. */
export const BUILD_PLACEHOLDER: RegExp = /^@[\w.-]{1,255}@/;

export const UNREPLACED_PLACEHOLDER: string =
  'this is a placeholder that a build replaces; use the built file, or put the value in single quotes if it is text';

/** For an unquoted value. A placeholder is a problem only where its value is used. */
export function flagBuildPlaceholder(value: ConfigNode, written: string | undefined): ConfigNode {
  return written !== undefined && BUILD_PLACEHOLDER.test(written)
    ? invalidNode(value, UNREPLACED_PLACEHOLDER)
    : value;
}
