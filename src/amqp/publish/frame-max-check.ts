import { RabbitError } from '../../util/errors.js';
import type { OutgoingMessage } from '../../message/message.js';
import { headerFrameSize } from '../../message/outgoing-checks.js';
import { describeDestination } from '../../topology/delay-ladder.js';

/** The driver encodes no larger frame of properties. */
const AMQPLIB_LIMIT = 65 * 1024;

/** For headers past its `frame_max`, the broker would close the connection under all other messages and calls. */
export function checkFrameMax(message: OutgoingMessage, frameBytes: number): void {
  if (frameBytes > AMQPLIB_LIMIT || headerFrameSize(message.properties) <= frameBytes) return;
  throw new RabbitError(
    'REFUSED',
    `The headers of the message to ${describeDestination(message)} do not fit the broker's frame_max ` +
      `(${frameBytes} bytes). Move data to the payload, or raise that limit.`,
  );
}
