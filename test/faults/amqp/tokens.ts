import { generateKeyPairSync, randomUUID, sign } from 'node:crypto';

export const AUDIENCE = 'rabbitmq';

const encode = (part: object) => Buffer.from(JSON.stringify(part)).toString('base64url');

/** Creates a key pair, and signs JWTs with it that RabbitMQ's OAuth 2 plugin gives every permission. */
export function tokenIssuer() {
  const { publicKey, privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 });
  return {
    publicKey: publicKey.export({ type: 'spki', format: 'pem' }),
    issue: (seconds: number, moreClaims: object = {}) => {
      const exp = Math.ceil(Date.now() / 1000) + seconds;
      const scope = ['configure', 'write', 'read'].map((permission) => `${AUDIENCE}.${permission}:*/*`);
      const claims = { sub: 'orders', aud: [AUDIENCE], jti: randomUUID(), exp, scope, ...moreClaims };
      const signed = `${encode({ alg: 'RS256', typ: 'JWT', kid: 'test' })}.${encode(claims)}`;
      const signature = sign('sha256', Buffer.from(signed), privateKey).toString('base64url');
      return { password: `${signed}.${signature}`, expiresAt: exp * 1000 };
    },
  };
}
