/** Builds the start of an AMQP method frame: class id, method id, a reserved field, and then the given names. */
function frame(classId: number, method: number, ...names: string[]) {
  const texts = names.flatMap((name) => [name.length, ...Buffer.from(name)]);
  return Buffer.of(0, classId, 0, method, 0, 0, ...texts);
}

const DURABLE = Buffer.of(2);

/** The name of a temporary object in the migration of the queue `orders`. */
export const own = (part: string) => `orders.warren-migrate.${part}`;

export const declareQueue = (name: string) => Buffer.concat([frame(50, 10, name), DURABLE]);
export const bind = (...names: string[]) => frame(50, 20, ...names);
export const unbind = (...names: string[]) => frame(50, 50, ...names);
export const deleteQueue = (name: string) => frame(50, 40, name);
export const declareExchange = (name: string) => frame(40, 10, name, 'fanout');
export const deleteExchange = (name: string) => frame(40, 20, name);
export const publish = (exchange: string) => frame(60, 40, exchange);
