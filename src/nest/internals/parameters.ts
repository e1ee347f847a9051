export const PARAMETERS_KEY = '__routeArguments__';
const PAYLOAD = 3;
const CONTEXT = 6;

interface Parameter {
  readonly index: number;
  readonly data?: unknown;
  readonly pipes: readonly unknown[];
}

/** Nest's parameter metadata for one method, keyed by `<type>:<index>`. */
export type ParameterMap = Record<string, Parameter>;

/** Undecorated parameters get the payload and then the context, unless `@Payload()` or `@Ctx()` already takes it. */
export function parametersOf({ constructor }: object, method: string): ParameterMap {
  const decorated = (Reflect.getMetadata(PARAMETERS_KEY, constructor, method) ?? {}) as ParameterMap;
  const parameters = { ...decorated };
  let index = 0;
  for (const type of [PAYLOAD, CONTEXT]) {
    if (Object.keys(decorated).some((key) => key.startsWith(`${type}:`))) continue;
    while (Object.values(parameters).some((parameter) => parameter.index === index)) index++;
    parameters[`${type}:${index}`] = { index, pipes: [] };
  }
  return parameters;
}

/** True if the handler's parameters are exactly `(payload, ctx)`, with no pipes and no property selection. */
export function areDefaultParameters(parameters: ParameterMap): boolean {
  return Object.entries(parameters).every(
    ([key, { data, pipes }]) =>
      (key === `${PAYLOAD}:0` || key === `${CONTEXT}:1`) && !data && pipes.length === 0,
  );
}

/** Returns the argument to pass for a `@Payload(property)` or `@Ctx()` parameter. */
export function parameterValue(type: number, property: unknown, [payload, ctx]: unknown[]): unknown {
  if (type !== PAYLOAD) return type === CONTEXT ? ctx : undefined;
  if (typeof property !== 'string') return payload;
  const isOwn = typeof payload === 'object' && payload !== null && Object.hasOwn(payload, property);
  return isOwn ? Reflect.get(payload, property) : undefined;
}
