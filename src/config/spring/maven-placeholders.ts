import { invalidNode, type ConfigNode } from '../config-node.js';

/** A Maven placeholder such as `@profile@`. An unquoted YAML value normally may not start with `@`. */
export const BUILD_PLACEHOLDER: RegExp = /^@[\w.-]{1,255}@/;

export const UNREPLACED_PLACEHOLDER: string =
  'this Maven placeholder has not been replaced; use the built file, or put the value in single quotes if it is text';

/** Marks an unquoted value as invalid if it is a Maven placeholder. The error shows only if the value is used. */
export function flagBuildPlaceholder(value: ConfigNode, written: string | undefined): ConfigNode {
  return BUILD_PLACEHOLDER.test(written ?? '') ? invalidNode(value, UNREPLACED_PLACEHOLDER) : value;
}
