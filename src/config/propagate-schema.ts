import { describesOneDelivery } from '../message/headers.js';
import * as is from './value-schemas.js';

const headerName = is.name
  .refine(
    (name) => !/[\s,*\p{Cc}]/u.test(name),
    'is not one header name; list each in full, as in [x-tenant, x-request-id]',
  )
  .refine(
    (name) => !/^b?cc$/i.test(name),
    'cannot be propagated, because RabbitMQ routes messages by it; remove it',
  )
  .refine(
    (name) => !describesOneDelivery(name.toLowerCase()),
    'cannot be propagated, because RabbitMQ or this module sets it on each message; remove it',
  );

export const propagateSchema = is.listOf(headerName);
