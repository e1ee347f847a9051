import { expect, it } from 'vitest';
import { isAccessRefusal, nackedPublish, refusedPublish } from '../../../src/transport/broker-errors.js';

it('tells a missing permission from other failures, whatever the routing key says', () => {
  const message = {
    exchange: 'shop',
    routingKey: ': ACCESS_REFUSED',
    mandatory: true,
    content: Buffer.alloc(0),
    properties: { headers: {} },
  };
  const errors = [
    refusedPublish(message, { code: 403, text: 'ACCESS_REFUSED - write access to exchange refused' }),
    refusedPublish(message, { code: 404, text: 'NOT_FOUND - no exchange' }),
    nackedPublish(message),
  ];

  expect(errors.map((error) => isAccessRefusal(error, message))).toEqual([true, false, false]);
});
