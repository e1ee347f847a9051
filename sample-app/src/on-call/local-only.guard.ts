import type { IncomingMessage } from 'node:http';
import { type CanActivate, type ExecutionContext, Injectable } from '@nestjs/common';

/**
 * The sample has no users, so it lets in whoever is on this machine. A real app checks a session here: behind a proxy
 * on the same machine, this guard would let everyone in.
 */
@Injectable()
export class LocalOnlyGuard implements CanActivate {
  canActivate(context: ExecutionContext): boolean {
    const { socket, headers } = context.switchToHttp().getRequest<IncomingMessage>();
    // Checking the host keeps out another site whose name has been pointed at 127.0.0.1.
    return (
      socket.remoteAddress === '127.0.0.1' && /^(127\.0\.0\.1|localhost)(:\d+)?$/.test(headers.host ?? '')
    );
  }
}
