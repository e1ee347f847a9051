import { inject } from 'vitest';

const url = new URL(inject('brokerUrl'));
if (!url.username) url.username = url.password = 'guest';

/** The broker that the whole run shares. The URL always has a user and a password. */
export const brokerUrl = url.href;
