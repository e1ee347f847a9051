// The numbers of AMQP 0-9-1 that message frames use. A frame is: type (1 byte), channel (2), size (4), payload, 0xCE.

export const FrameType = { method: 1, header: 2, body: 3 } as const;

export const FRAME_START_BYTES = 7;
export const FRAME_END = 0xce;
export const FRAME_OVERHEAD: number = FRAME_START_BYTES + 1;

export const BASIC_CLASS = 60;

/** Each id holds the class in its upper 16 bits and the method in its lower 16, as on the wire. */
export const Method = {
  publish: 0x3c_0028,
  return: 0x3c_0032,
  deliver: 0x3c_003c,
  ack: 0x3c_0050,
  nack: 0x3c_0078,
} as const;

/** A header frame has one flag for each property that is present. The values follow in this order. */
export const PropertyFlag = {
  contentType: 0x8000,
  contentEncoding: 0x4000,
  headers: 0x2000,
  deliveryMode: 0x1000,
  priority: 0x0800,
  correlationId: 0x0400,
  replyTo: 0x0200,
  expiration: 0x0100,
  messageId: 0x0080,
  timestamp: 0x0040,
  type: 0x0020,
  userId: 0x0010,
  appId: 0x0008,
  clusterId: 0x0004,
} as const;

export type PropertyName = keyof typeof PropertyFlag;

/** The broker sent bytes that are not valid AMQP. Nothing after them can be trusted, so the connection is closed. */
export class MalformedFrameError extends Error {
  constructor(problem: string, options?: ErrorOptions) {
    super(`Received a malformed AMQP frame: ${problem}`, options);
  }
}

export class HeaderFrameTooLargeError extends TypeError {
  constructor(readonly frameMax: number) {
    super(`the headers do not fit the broker's frame_max (${frameMax} bytes)`);
  }
}
