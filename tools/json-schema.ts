// Generates schema.json from the configuration's zod schema. `npm test -- json-schema --update` writes it.
import { z } from 'zod';
import { exchangeSchema, queueSchema, rootSchema, scheduleSchema } from '../src/config/schema.js';

type JsonSchema = z.core.JSONSchema.JSONSchema;

const VARIABLE = { $ref: '#/definitions/variable' };

export function jsonSchema(): JsonSchema {
  const root = convert(rootSchema);
  const named = (entry: z.ZodType): JsonSchema => ({ ...section(), additionalProperties: convert(entry) });
  return {
    $schema: 'http://json-schema.org/draft-07/schema#',
    title: 'nestjs-warren configuration',
    ...root,
    properties: {
      ...root.properties,
      exchanges: named(exchangeSchema),
      queues: named(queueSchema),
      schedules: named(scheduleSchema),
    },
    // Top-level `x-` keys, such as `x-defaults`, are allowed as a place to define YAML anchors.
    patternProperties: { '^x-': {} },
    definitions: { variable: { type: 'string', pattern: '\\$\\{' } },
  };
}

function convert(schema: z.ZodType): JsonSchema {
  const converted = z.toJSONSchema(schema, { target: 'draft-7', io: 'input', unrepresentable: 'any' });
  delete converted.$schema;
  return loosen(converted);
}

/** Also allows what the loader normalizes before validation: variables, empty keys, and one item for a list. */
function loosen(schema: JsonSchema): JsonSchema {
  const { type, properties, items, anyOf } = schema;
  if (properties) {
    const entries = Object.entries(properties).map(([key, inner]) => [key, loosen(inner as JsonSchema)]);
    return { ...schema, ...section(), properties: Object.fromEntries(entries) as JsonSchema['properties'] };
  }
  if (anyOf) {
    // A branch that JSON cannot express, such as a function, is converted to `{}`, which would accept anything.
    const branches = anyOf.filter((branch) => Object.keys(branch).length > 0).map(loosen);
    return branches.length === 1 ? branches[0]! : { anyOf: branches };
  }
  if (items) {
    const item = loosen(items as JsonSchema);
    return { anyOf: [{ ...schema, items: item }, schema.minItems === 1 ? item : { type: 'null' }] };
  }
  if (type === undefined) return schema;
  return { anyOf: [schema, type === 'string' && !schema.enum ? { type: 'number' } : VARIABLE] };
}

/** A section may be left empty. */
function section(): JsonSchema {
  return { type: ['object', 'null'] } as unknown as JsonSchema;
}
