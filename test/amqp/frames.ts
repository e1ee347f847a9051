/** The class and the number with which an AMQP method starts. */
export const method = (classId: number, methodId: number) => Buffer.from([0, classId, 0, methodId]);

export const CONNECTION_OPEN_OK = method(10, 41);

/** A whole `connection.close` frame with the code 320, as a broker that shuts down sends it. */
export const FORCED_CLOSE = Buffer.from([1, 0, 0, 0, 0, 0, 11, 0, 10, 0, 50, 1, 64, 0, 0, 0, 0, 0, 0xce]);
