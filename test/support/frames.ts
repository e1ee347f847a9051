/** The class id and method id with which the payload of an AMQP method frame starts. */
export const method = (classId: number, methodId: number) => Buffer.from([0, classId, 0, methodId]);

export const CONNECTION_OPEN_OK = method(10, 41);

/** A whole `connection.close` frame with the code 320, as a broker that shuts down sends it. */
export const FORCED_CLOSE = Buffer.from([1, 0, 0, 0, 0, 0, 11, 0, 10, 0, 50, 1, 64, 0, 0, 0, 0, 0, 0xce]);

/** Builds a complete AMQP method frame. */
export function methodFrame(channel: number, id: Buffer, ...fields: Buffer[]) {
  const payload = Buffer.concat([id, ...fields]);
  const head = Buffer.from([1, channel >> 8, channel & 255, 0, 0, payload.length >> 8, payload.length & 255]);
  return Buffer.concat([head, payload, Buffer.from([0xce])]);
}

export const shortString = (text: string) => Buffer.concat([Buffer.from([text.length]), Buffer.from(text)]);

/** Builds a `connection.close` frame for channel 0, and a `channel.close` frame for any other channel. */
export function closeFrame(channel: number, code: number, text: string) {
  const id = channel === 0 ? method(10, 50) : method(20, 40);
  return methodFrame(channel, id, Buffer.from([code >> 8, code & 255]), shortString(text), Buffer.alloc(4));
}
