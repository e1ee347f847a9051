interface Library {
  readonly name: string;
  /** How to call its adapter. */
  readonly call: string;
  /** Methods that together identify its transactions. */
  readonly methods: readonly string[];
}

const SEQUELIZE = { name: 'Sequelize', call: 'fromSequelize(sequelize, transaction)' };

const LIBRARIES: readonly Library[] = [
  { name: 'Prisma', call: 'fromPrisma(tx)', methods: ['$queryRawUnsafe'] },
  { name: 'Drizzle', call: 'fromDrizzle(tx)', methods: ['execute', 'selectDistinctOn'] },
  { name: 'Kysely', call: 'fromKysely(trx)', methods: ['executeQuery', 'selectFrom'] },
  { name: 'Knex', call: 'fromKnex(trx)', methods: ['raw', 'queryBuilder'] },
  { name: 'MikroORM', call: 'fromMikroOrm(em)', methods: ['transactional', 'flush'] },
  { ...SEQUELIZE, methods: ['afterCommit', 'rollback'] },
];

/** Returns the library that `tx` belongs to, if `tx` needs an adapter. */
export function libraryToAdapt(tx: unknown): Pick<Library, 'name' | 'call'> | undefined {
  // The Sequelize instance has a `query` method, but its second argument is not the values.
  if (hasMethods(tx, 'query')) return hasMethods(tx, 'getQueryInterface') ? SEQUELIZE : undefined;
  return LIBRARIES.find(({ methods }) => hasMethods(tx, ...methods));
}

export function hasMethods(value: unknown, ...names: string[]): boolean {
  return names.every((name) => typeof (value as Record<string, unknown> | undefined)?.[name] === 'function');
}
